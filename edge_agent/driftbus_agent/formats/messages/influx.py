"""InfluxDB's line protocol: `name,tag=value field=1.5,other=2i 1767261900000000000`.

Escapes are those of InfluxData's grammar. In a name, only the last backslash of a run escapes
the next character. In a string, backslashes pair up, and there may be line ends.
"""

import re
from collections.abc import Iterator

from driftbus_agent.formats.messages import Message, Point, measured
from driftbus_agent.formats.names import shown

_KEY = r"(?:\\++[^\n]|[^\\,= \n])++"
_VALUE = (
    r'"(?:\\[\s\S]|[^\\"])*+"|-?\d++[iu]|[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?'
    r"|[tT]rue|TRUE|[fF]alse|FALSE|[tTfF]"
)
_TAG, _FIELD = re.compile(rf",({_KEY})=({_KEY})"), re.compile(rf",({_KEY})=({_VALUE})")
_LINE = re.compile(
    rf"\s*+(?:#.*+|(?P<name>(?:\\++[^\n]|[^\\, \n])++)(?P<tags>(?:,{_KEY}={_KEY})*+) ++"
    rf"(?P<fields>{_KEY}=(?:{_VALUE})(?:,{_KEY}=(?:{_VALUE}))*+)(?: ++(?P<time>-?\d++))?"
    r"[ \t\r]*+(?=\n|\Z)|(?P<other>.++))"
)
_IN_STRING = {"n": "\n", "r": "\r", "t": "\t"}


def recognises(message: Message) -> bool:
    return message.json is None and any(line["name"] for line in _LINE.finditer(message.text))


def points(message: Message) -> Iterator[Point | str]:
    for line in _LINE.finditer(message.text):
        if line["name"]:
            tags = {_plain(key): _plain(tag) for key, tag in _TAG.findall(line["tags"])}
            fields = {_plain(k): _value(v) for k, v in _FIELD.findall(f",{line['fields']}")}
            yield measured(re.sub(r"\\([, ])", r"\1", line["name"]), tags, fields, line["time"])
        elif line["other"]:
            yield f"{shown(line['other'].strip())} is not line protocol"


def _plain(text: str) -> str:
    return re.sub(r"\\([,= ])", r"\1", text)


def _value(text: str) -> object:
    if text[0] == '"':
        return re.sub(r'\\([\\"nrt])', lambda at: _IN_STRING.get(at[1], at[1]), text[1:-1])
    if text[0] in "tTfF":
        return text[0] in "tT"
    return float(text.rstrip("iu"))
