"""Drives the admin interface with Python's grpcio, knowing nothing but what reflection tells.

Runs in a folder with the daemon's sockets and the certificates; the argument is the TLS address.
The daemon has one job, of two ranks.
"""

import sys
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, message_factory

PATIENCE = 100
ADMIN = "weft.admin.v1.Admin"
HEALTH = "grpc.health.v1.Health"
SERVING, NOT_SERVING = 1, 2

pool = descriptor_pool.DescriptorPool()


def field(message, number):
    fields = empty_pb2.Empty.FromString(message).UnknownFields()
    return next(it.data for it in fields if it.field_number == number)


def reflect(channel, version, symbol):
    ask = channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    file_containing_symbol = bytes([4 << 3 | 2, len(symbol)]) + symbol.encode()
    answer = next(ask(iter([file_containing_symbol]), timeout=PATIENCE))
    pool.Add(descriptor_pb2.FileDescriptorProto.FromString(field(field(answer, 4), 1)))


def call(channel, service, name, **fields):
    method = pool.FindMethodByName(f"{service}.{name}")
    request, response = map(
        message_factory.MessageFactory(pool).GetPrototype, [method.input_type, method.output_type]
    )
    kind = channel.unary_stream if name.startswith("Watch") else channel.unary_unary
    stub = kind(f"/{service}/{name}", request.SerializeToString, response.FromString)
    return stub(request(**fields), timeout=PATIENCE)


def refusal(*arguments, **fields):
    try:
        call(*arguments, **fields)
    except grpc.RpcError as error:
        return error.code()
    return None


def over_tls(name):
    identity = [Path(f"{name}.{kind}").read_bytes() for kind in ["key", "crt"]] if name else []
    credentials = grpc.ssl_channel_credentials(Path("ca.crt").read_bytes(), *identity)
    return grpc.secure_channel(sys.argv[1], credentials, [("grpc.enable_http_proxy", 0)])


local = grpc.insecure_channel("unix:weftd-admin.sock", [("grpc.default_authority", "localhost")])
reflect(local, "v1", ADMIN)
reflect(local, "v1alpha", HEALTH)

assert call(local, ADMIN, "GetNode").ranks == 2
detail = call(local, ADMIN, "GetJob", job="1")
assert [rank.rank for rank in detail.ranks] == [0, 1] and len(detail.segments) == 2
assert refusal(local, ADMIN, "GetJob", job="2") == grpc.StatusCode.NOT_FOUND

samples = call(local, ADMIN, "WatchCounters", interval_ms=100)
first, second = next(samples), next(samples)
assert first.uptime_ms < second.uptime_ms and second.jobs[0].id == 1

assert call(local, ADMIN, "SetLogLevel", level="DEBUG").log_level == "debug"
assert refusal(local, ADMIN, "SetLogLevel", level="loud") == grpc.StatusCode.INVALID_ARGUMENT
quotas = call(local, ADMIN, "SetQuota", uid=4242, limits={"jobs": 7})
own = next(user.limits for user in quotas.users if user.uid == 4242)
assert own.jobs == 7 and own.segments == quotas.defaults.segments

events = call(local, ADMIN, "WatchEvents")
events.initial_metadata()
health = call(local, HEALTH, "Watch")
assert next(health).status == SERVING
call(local, ADMIN, "Drain")
assert any(update.status == NOT_SERVING for update in health)
assert "draining" in next(events).message

for channel in [
    over_tls(None),
    over_tls("stranger"),
    grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]),
]:
    assert refusal(channel, ADMIN, "GetNode") == grpc.StatusCode.UNAVAILABLE
call(over_tls("admin"), ADMIN, "KillJob", job="1")
failed = next(events)
assert failed.job == 1 and "killed by an administrator" in failed.message
