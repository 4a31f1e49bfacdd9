"""Messages that know only some of the protocol's fields, so that the rest is not decoded until it is needed.

Decoded, a record takes several times the memory, and one event that a caller keeps would pin its whole response.
"""

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from .. import v1

_PACKAGE = "changehub.partial"
_Field = descriptor_pb2.FieldDescriptorProto


def _define(name: str, original: Any, keeps: Callable[[str], bool], **types: Any) -> Any:
    """Copies some of a message's fields. `types` gives a field another message type, or `bytes`."""
    source = original.DESCRIPTOR
    whole = descriptor_pb2.DescriptorProto()
    source.CopyToProto(whole)
    file = descriptor_pb2.FileDescriptorProto(name=f"changehub/partial/{name}.proto", package=_PACKAGE, syntax="proto3")
    message = file.message_type.add(name=name, nested_type=whole.nested_type)
    imports = {source.file.name, *(each.name for each in source.file.dependencies)}
    for field in whole.field:
        if types.get(field.name) is bytes:
            field.type = _Field.TYPE_BYTES
            field.ClearField("type_name")
        elif field.name in types:
            field.type_name = f".{types[field.name].DESCRIPTOR.full_name}"
            imports.add(types[field.name].DESCRIPTOR.file.name)
        elif field.type_name.startswith(f".{source.full_name}."):
            field.type_name = field.type_name.replace(source.full_name, f"{_PACKAGE}.{name}")
        if keeps(field.name):
            message.field.append(field)
    file.dependency.extend(sorted(imports))
    # In the stubs' pool, so that a record's values are `v1.Value`s.
    pool = source.file.pool
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))


_Lease = _define("Lease", v1.Delivery, lambda name: name == "lease")
_Before = _define("Before", v1.Event, lambda name: name == "before")
_Rest = _define("Rest", v1.Event, lambda name: name != "before")

read_response = _define("Response", v1.SubscribeResponse, lambda _: True, deliveries=bytes).FromString
read_leases = _define("Leases", v1.SubscribeResponse, lambda _: True, deliveries=_Lease).FromString
read_only_before = _define("DeliveryOfBefore", v1.Delivery, lambda name: name == "event", event=_Before).FromString
read_without_before = _define("DeliveryOfRest", v1.Delivery, lambda _: True, event=_Rest).FromString
