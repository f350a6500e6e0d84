"""Credentials that look real, and are not."""

import random
import string


def made_up(length, alphabet=string.ascii_letters + string.digits, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=length))


KEY = "ghp_" + made_up(36)
OTHER_KEY = "ghp_" + made_up(36, seed=2)
AWS_KEY = "AKIA" + "Q7ZP3M9XW2KD5RT8"
