"""Certificates and keys, in files that only the user can read."""

import os
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleet.errors import UserError

LOOPBACK = ("localhost", "127.0.0.1")


def write_private(path: Path, data: bytes) -> Path:
    """Replace a file whole. It is never readable by others, not even for a moment."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
    return Path(temporary).replace(path)


def kept_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """The key in `path`, made on first use."""
    if not path.exists():
        write_private(path, _pem(ec.generate_private_key(ec.SECP256R1())))
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise UserError(f"{path} is damaged: delete it, and a new key is made")
    return key


class Authority:
    """A certificate authority. Its key is kept, so what it issued before a restart stays valid."""

    def __init__(self, folder: Path, name: str) -> None:
        self._key = kept_key(folder / f"{name}.key")
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"fleet {name}")])
        self.file = folder / f"{name}.crt"
        # The certificate is kept too: a new one would be copied into a ConfigMap in every namespace.
        if not self._certified():
            identifier = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
            builder = self._builder(self._name, self._key, authority=True)
            certificate = builder.add_extension(identifier, critical=False).sign(self._key, hashes.SHA256())
            write_private(self.file, certificate.public_bytes(serialization.Encoding.PEM))
        self.certificate = self.file.read_bytes()

    def _certified(self) -> bool:
        try:
            certificate = x509.load_pem_x509_certificate(self.file.read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        lasts = certificate.not_valid_after_utc > datetime.now(UTC) + timedelta(days=365)
        return lasts and certificate.public_key() == self._key.public_key()

    def issue(
        self, user: str, groups: Sequence[str] = (), *, hosts: Sequence[str] = ()
    ) -> tuple[bytes, bytes]:
        """A client's certificate and key, as PEM. It can also serve as these `hosts`."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        subject.append(x509.NameAttribute(NameOID.COMMON_NAME, user))
        builder = self._builder(x509.Name(subject), key, authority=False)
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if hosts:
            usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM), _pem(key)

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, authority: bool
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=authority,
            crl_sign=authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=3650 if authority else 365))
            .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False
            )
        )


def _host(name: str) -> x509.GeneralName:
    return x509.IPAddress(ip_address(name)) if name[0].isdigit() else x509.DNSName(name)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
