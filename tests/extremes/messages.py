"""Any message of the API, with some of its fields driven to extremes."""

from google.protobuf.descriptor import FieldDescriptor as Field

from tests.extremes import values

MOST_BYTES = 12 * 2**20
_RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}


def distort(rng, message, spare=()):
    """Change one to three fields, at any depth, but none named in `spare`. Say which."""
    return ", ".join(_distort(rng, message, spare) for _ in range(rng.choice((1, 1, 2, 3))))


def _distort(rng, message, spare):
    fields = [field for field in message.DESCRIPTOR.fields if field.name not in spare]
    if not fields:
        return ""
    # What is set already leads further in.
    filled = [field for field, _ in message.ListFields() if field in fields and field.message_type]
    field = rng.choice(fields + filled * 2)
    name, value = field.name, getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"{name}{_fill_map(rng, value, *field.message_type.fields, spare)}"
    if field.is_repeated and field.message_type:
        item = rng.choice(value) if value else value.add()
        if rng.random() < 0.8:
            return f"{name}[].{_distort(rng, item, spare)}"
        return f"{name}{_repeat(rng, value, item)}"
    if field.message_type:
        return f"{name}.{_distort(rng, value, spare)}"
    new = _scalar(rng, field)
    if not field.is_repeated:
        setattr(message, name, new)
        return f"{name}={brief(new)}"
    times = values.count(rng, MOST_BYTES // (len(str(new)) * 4 + 1))
    differ = isinstance(new, str) and rng.random() < 0.5
    value.extend(values.numbered(new, index) if differ else new for index in range(times))
    return f"{name}+={times}*{brief(new)}"


def _repeat(rng, items, item):
    times, body = values.count(rng, MOST_BYTES // (item.ByteSize() + 1)), item.SerializeToString()
    keys = [key for key in ("id", "name", "task_id", "node") if getattr(item, key, None)]
    for index in range(times):
        (copy := items.add()).MergeFromString(body)
        for key in keys[:1]:
            setattr(copy, key, f"{getattr(item, key)[:240]}{index}")
    return f"*{times}"


def _fill_map(rng, entries, key_field, value_field, spare):
    if entries and rng.random() < 0.5:
        keys = [rng.choice(sorted(entries))]
    else:
        stem = values.text(rng, 2**16)
        keys = [stem, *(values.numbered(stem, n) for n in range(values.count(rng, 2001)))]
        del keys[MOST_BYTES // (4 * len(stem) + 1) :]
    if value_field.message_type:
        return f"[{brief(keys[0])}].{_distort(rng, entries[keys[0]], spare)}"
    value = _scalar(rng, value_field)
    del keys[1 + MOST_BYTES // (4 * len(str(value)) + 1) :]
    entries.update(dict.fromkeys(keys, value))
    return f"[{len(keys)}*{brief(keys[0])}]={brief(value)}"


def _scalar(rng, field):
    if field.cpp_type in _RANGES:
        least, most = _RANGES[field.cpp_type]
        return min(max(values.integer(rng) * rng.choice((1, 1, 1, -1)), least), most)
    if field.cpp_type == Field.CPPTYPE_ENUM:
        return rng.choice([*field.enum_type.values_by_number, 99, -1])
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return rng.random() < 0.7
    if field.cpp_type != Field.CPPTYPE_STRING:
        return values.number(rng)
    return values.text(rng).encode() if field.type == Field.TYPE_BYTES else values.text(rng)


def brief(value):
    if isinstance(value, str | bytes) and len(value) > 20:
        return f"{value[:4]!r}({len(value)})"
    return f"{value!r:.40}"
