"""Read a company's certificate authority from a PEM or DER file."""

import base64
import re
import ssl

from doctor.files import read_bytes
from doctor.repair.errors import RepairError
from doctor.text import decode

_BLOCK = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)")
_DER_SEQUENCE = b"\x30\x82"


def read_certificates(path: str) -> str:
    """Return a PEM or DER file's certificates as PEM, without any private key beside them."""
    try:
        data = read_bytes(path)
    except OSError as error:
        raise RepairError(f"cannot read {path}: {error.strerror}") from None
    try:
        found = [data] if data.startswith(_DER_SEQUENCE) else _blocks(decode(data))
        for certificate in found:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
    except (ValueError, ssl.SSLError):
        raise RepairError(f"a certificate in {path} is cut short or damaged") from None
    if not found:
        raise RepairError(f"{path} holds no certificate, as PEM or as DER")
    return "".join(map(ssl.DER_cert_to_PEM_cert, dict.fromkeys(found)))


def _blocks(text: str) -> list[bytes]:
    return [base64.b64decode("".join(body.split())) for body in _BLOCK.findall(text)]
