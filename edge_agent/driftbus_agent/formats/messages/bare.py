"""A value by itself, which its topic names, as Home Assistant and ESPHome send them."""

from driftbus_agent.formats.messages import Message, Point

_NAMELESS = ("state", "value")


def recognises(message: Message) -> bool:
    return bool(message.topic) and not message.text.startswith(("{", "["))


def points(message: Message) -> list[Point]:
    text = message.json if isinstance(message.json, str) else message.text
    return [Point(named_by_topic(message.topic, text), series=message.topic)]


def named_by_topic(topic: str, cell: object) -> dict[str, object]:
    """By the whole topic, and by its last level that is a name."""
    levels = topic.split("/")
    return {topic: cell, levels[-2 if levels[-1] in _NAMELESS and levels[1:] else -1]: cell}
