"""This package defines what crosses the relay. Owner and viewer both use it, and neither trusts what it reads."""
