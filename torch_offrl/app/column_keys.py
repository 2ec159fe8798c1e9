"""The values of `columns.*` keys, which are names that Hydra's grammar would refuse or change."""

import re

# Commas part the items, except inside quotes or brackets.
_LIST_ITEM = r"""\s*(?:'[^']*'|"[^"]*")|(?:\([^)]*\)|\[[^\]]*\]|[^,])+"""


def as_typed(text: str) -> list[str] | str | None:
    if text.startswith("["):
        return [name.strip(" '\"") for name in re.findall(_LIST_ITEM, text[1:].removesuffix("]"))]
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1]
    return None if text == "null" else text
