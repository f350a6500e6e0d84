"""Recognises the files that usually hold credentials, by their names."""

import re

CREDENTIAL_NAMES = (
    r"\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd|my\.cnf|dev\.vars)"
    r"|\.env(rc|[._-].*)?|kubeconfig|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|\.?(credentials|secrets?)((\..+)?\.(json|ya?ml|toml|ini|txt))?"
    r"|.*\.(env|pem|key|p12|pfx|jks|keystore|tfstate|tfvars)"
)
"""A pattern for the names of such files and folders."""
BACKUP_SUFFIXES = r"(~|\.(bak|backup|old|orig|save|swp))*"
"""A pattern for the suffixes under which editors and people make copies of a file."""

_CREDENTIAL_NAME = re.compile(f"({CREDENTIAL_NAMES}){BACKUP_SUFFIXES}", re.IGNORECASE | re.DOTALL)
_TEMPLATE_SUFFIXES = (".example", ".sample", ".template")


def is_credential_file(path: str) -> bool:
    """Tell whether the file at this relative path, or a folder on its way, has a name that suggests credentials."""
    return not path.endswith(_TEMPLATE_SUFFIXES) and any(map(_CREDENTIAL_NAME.fullmatch, path.split("/")))
