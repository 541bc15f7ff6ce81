"""The site's certificate authority, and the broker's certificate.

Both are valid from before 1970 until the year 9999, which RFC 5280 reserves for "no expiry". A Pi
has no battery for its clock, and may need the broker before it learns the time. Trust rests on the
authority's key alone, and that signs nothing but this broker's certificate.
"""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically

_PEM = serialization.Encoding.PEM
_FROM = datetime(1969, 12, 31, tzinfo=UTC)
_UNTIL = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)

Key = ec.EllipticCurvePrivateKey


def ensure_authority(certificate: Path, key: Path) -> bool:
    """Create the authority unless it exists. Returns whether it did."""
    if certificate.exists():
        _read_certificate(certificate)
        return False
    private = _key(key)
    builder = _draft(_authority_name(private), private, private, authority=True)
    write_atomically(certificate, builder.sign(private, hashes.SHA256()).public_bytes(_PEM), 0o644)
    return True


def ensure_server(
    certificate: Path, key: Path, hosts: Iterable[str], ca_file: Path, ca_key: Path
) -> bool:
    """Issue the broker's certificate unless it has all these names. Returns whether it did."""
    authority = _read_certificate(ca_file)
    names = [_alternative_name(host) for host in dict.fromkeys(hosts)]
    if certificate.exists():
        current = _read_certificate(certificate)
        try:
            current.verify_directly_issued_by(authority)
        except (ValueError, InvalidSignature):
            raise UserError(
                f"{certificate} was not signed by {ca_file}, and replacing it would lock out the "
                "devices that trust it. Restore the secrets folder that belongs to it"
            ) from None
        known = current.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if key.exists() and set(names) <= set(known):
            return False
    if not ca_key.exists():
        raise UserError(f"a new certificate is needed, but {ca_key} is missing: put it back")
    signer = _key(ca_key)
    builder = (
        _draft(_name("Driftbus broker"), _key(key), signer, authority=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    write_atomically(certificate, builder.sign(signer, hashes.SHA256()).public_bytes(_PEM), 0o644)
    return True


def _draft(subject: x509.Name, key: Key, signer: Key, authority: bool) -> x509.CertificateBuilder:
    """With every extension that strict verification asks for, the default from Python 3.13."""
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_authority_name(signer))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_FROM)
        .not_valid_after(_UNTIL)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signed_by, critical=False)
    )


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _authority_name(key: Key) -> x509.Name:
    digest = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest
    return _name(f"Driftbus CA {digest[:4].hex()}")


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key(path: Path) -> Key:
    """The key in `path`, generated if there is none."""
    if not path.exists():
        form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        key = ec.generate_private_key(ec.SECP256R1())
        write_atomically(path, key.private_bytes(_PEM, form, plain))
        return key
    try:
        stored = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError):
        stored = None
    if not isinstance(stored, Key):
        raise UserError(f"{path} is not the key that `driftbus init` wrote: restore it")
    return stored


def _read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is not a PEM certificate: restore it") from None
