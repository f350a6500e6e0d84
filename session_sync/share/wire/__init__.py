"""What crosses the relay. Both ends use it, and neither trusts what it reads."""
