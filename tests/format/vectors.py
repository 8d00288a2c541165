#!/usr/bin/env python3
"""Computes vectors.json from docs/stored-format.md alone, sharing no code with the Rust crates.

The output is frozen: if it changes, stored claims and keys at providers no longer match.
"""

import hashlib
import json
import uuid
from collections.abc import Iterable


def fields(items: Iterable[str | bytes]) -> bytes:
    encoded = (item.encode() if isinstance(item, str) else item for item in items)
    return b"".join(len(item).to_bytes(8, "big") + item for item in encoded)


def digest(*items: str | bytes) -> bytes:
    return hashlib.sha256(fields(items)).digest()


def integer(data: bytes) -> int:
    return int.from_bytes(data, "big", signed=True)


def sortable(number: int) -> bytes:
    digits = abs(number).to_bytes((abs(number).bit_length() + 7) // 8, "big")
    encoded = bytes([0x80 + len(digits)]) + digits
    return bytes(byte ^ 0xFF for byte in encoded) if number < 0 else encoded


def outbound(claim: bytes, version: list[int], step: list[str]) -> str:
    key = bytearray(digest("idem/1/outbound", claim, ",".join(map(str, version)), *step)[:16])
    key[6] = key[6] & 0x0F | 0x80
    key[8] = key[8] & 0x3F | 0x80
    return str(uuid.UUID(bytes=bytes(key)))


def vector(scope: list[str], source: str, event: str, version: list[int], note: str | None) -> dict[str, object]:
    charge = digest("idem/1/claim", fields(scope), "format.charge", source, event)[:16]
    project = digest("idem/1/claim", fields(scope), "format.project", event)[:16]
    values = ["some", "1999"] + (["none"] if note is None else ["some", note])
    fingerprint = digest("idem/1/verify-paths", "amount", "note")[:2] + digest("idem/1/verify-values", *values)[:6]
    return {
        "scope": scope,
        "message": {"source": source, "id": event, "epoch": version[0], "position": version[1], "amount": 1999, "note": note},
        "claim_row": [charge.hex(), str(integer(digest("idem/1/handler", "format.charge")[:4])), str(integer(fingerprint))],
        "version_row": [
            digest("idem/1/entity", fields(scope), "format.orders", source)[:16].hex(),
            project.hex(),
            b"".join(map(sortable, version)).hex(),
            str(integer(digest("idem/1/stream", "format.orders")[:8])),
            str(integer(digest("idem/1/scope", fields(scope))[:8])),
        ],
        "outbound_keys": [outbound(charge, [], ["charge"]), outbound(project, version, ["refund", "7"])],
    }


VECTORS = [
    vector([], "billing", "evt_1", [0, 1], None),
    vector([], "a:b", "c", [-1, 256], "EUR"),
    vector([], "a", "b:c", [-(2**63), 2**64 - 1], ""),
    vector(["tenant-a"], "billing", "evt_1", [0, 1], None),
    vector(["eu", "tenant-a"], "Zürich 🏦", "k\0 ", [7, 0], "ü"),
]

print("[\n" + ",\n".join(json.dumps(item) for item in VECTORS) + "\n]")
