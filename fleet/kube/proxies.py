"""Which proxy leads to an API server, by the rules of client-go."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from fleet.errors import UserError

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}

_Address = IPv4Address | IPv6Address


def port_of(url: SplitResult) -> int:
    return url.port or _PORTS.get(url.scheme, 80)


def proxy_for(server: SplitResult, configured: str, environment: Mapping[str, str]) -> SplitResult | None:
    """`configured` is the kubeconfig's `proxy-url`, which `NO_PROXY` does not apply to."""

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    source, proxy = "proxy-url", configured
    if not proxy and not _is_exempt(server, variable("NO_PROXY")):
        source = f"{server.scheme.upper()}_PROXY"
        proxy = variable(source)
    if not proxy:
        return None
    with suppress(ValueError):
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in _PORTS and url.hostname and url.hostname.encode("idna") and port_of(url):
            return url
    raise UserError(f"{source} must be an http://, https:// or socks5:// address")


def _is_exempt(server: SplitResult, no_proxy: str) -> bool:
    host = _ascii(server.hostname or "")
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = filter(None, map(str.strip, no_proxy.lower().split(",")))
    return any(_matches(entry, host, address, port_of(server)) for entry in entries)


def _matches(entry: str, host: str, address: _Address | None, port: int) -> bool:
    """An entry that does not parse matches nothing. No name is resolved."""
    if entry == "*":
        return True
    if "/" in entry:
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
        return False
    name, wanted_port = entry, ""
    if entry.count(":") == 1 or "]:" in entry:
        name, _, wanted_port = entry.rpartition(":")
    if wanted_port not in ("", str(port)):
        return False
    if address:
        return address == _address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith("." + _ascii(name.partition(".")[2]))
    return bool(name) and f".{host}".endswith("." + _ascii(name))


def _address(text: str) -> _Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def _ascii(name: str) -> str:
    with suppress(UnicodeError):
        return name.encode("idna").decode()
    return name
