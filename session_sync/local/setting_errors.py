"""Words the mistakes that pydantic finds in the settings, because its own messages are always English."""

from typing import TYPE_CHECKING

from session_sync.i18n.messages import Message, tr
from session_sync.text.formatting import quoted

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


def describe_invalid_setting(error: "ErrorDetails") -> Message:
    """Return a clause that names the setting and says what its value must be.

    The clause leaves out the value itself, which could be a secret.
    """
    setting = ".".join(map(str, error["loc"]))
    if not setting:
        return tr("its content is not a JSON object")
    if error["type"] == "unexpected_keyword_argument":
        return tr("there is no setting {setting}", setting=quoted(setting))
    return (
        _describe_wrong_type(setting, error)
        or _describe_broken_limit(setting, error)
        or tr("the value of {setting} is not valid", setting=setting)
    )


def _describe_wrong_type(setting: str, error: "ErrorDetails") -> Message | None:
    match error["type"]:
        case "bool_type" | "bool_parsing":
            return tr("{setting} must be true or false", setting=setting)
        case "int_type" | "int_parsing" | "int_from_float":
            return tr("{setting} must be a whole number", setting=setting)
        case "float_type" | "float_parsing" | "finite_number":
            return tr("{setting} must be a number", setting=setting)
        case "string_type":
            return tr("{setting} must be text in double quotes", setting=setting)
        case "list_type":
            return tr("{setting} must be a list", setting=setting)
        case "dict_type" | "dataclass_type":
            return tr("{setting} must be a JSON object", setting=setting)
    return None


def _describe_broken_limit(setting: str, error: "ErrorDetails") -> Message | None:
    limits = error.get("ctx", {})
    match error["type"]:
        case "greater_than":
            return tr("{setting} must be greater than {limit}", setting=setting, limit=int(limits["gt"]))
        case "greater_than_equal":
            return tr("{setting} must be at least {limit}", setting=setting, limit=int(limits["ge"]))
        case "less_than_equal":
            return tr("{setting} must be at most {limit}", setting=setting, limit=int(limits["le"]))
        case "string_too_long":
            return tr("{setting} must have at most {limit} characters", setting=setting, limit=limits["max_length"])
        case "literal_error":
            return tr("{setting} must be {expected}", setting=setting, expected=limits["expected"])
        case "string_pattern_mismatch" if setting == "harness_release":
            return tr("{setting} must be a release number, such as 0.1.5", setting=setting)
    return None
