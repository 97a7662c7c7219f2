"""Reads the Secret of a TargetCluster. Whoever writes one must not get at Fleet's files, or run a program."""

import base64
import re
from collections.abc import Container
from dataclasses import replace as changed
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from fleet.compositions.clusters.api import ClusterObject
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.config import Cluster, NamedValue, Plugin, Profile, Server, User, parse_profile, server_url
from fleet.kube.documents import DocumentError, decode_text, parse_documents
from fleet.kube.errors import Forbidden, Invalid
from fleet.kube.kinds import SECRET, Obj
from fleet.kube.yamlstream import Malformed

_KUBECONFIG_KEYS: Final = ("value", "value.yaml", "kubeconfig")
_LOADS_CODE: Final = re.compile(
    r"(LD_|DYLD_|PYTHON|PERL|RUBY|NODE_|JAVA_|JDK_|BASH_|OPENSSL_|CLOUDSDK_PYTHON).*|.*PATH|ENV|HOME|SHELL\w*"
)


class _ArgoSection(msgspec.Struct, frozen=True, rename="camel"):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class _ArgoTls(_ArgoSection, frozen=True):
    insecure: bool = False
    server_name: str = ""
    ca_data: str | None = None
    cert_data: str | None = None
    key_data: str | None = None


class _ArgoPlugin(_ArgoSection, frozen=True):
    command: str
    api_version: str = "client.authentication.k8s.io/v1beta1"
    args: tuple[str, ...] | None = None
    env: dict[str, str] | None = None


class _ArgoAws(_ArgoSection, frozen=True):
    cluster_name: str
    role_arn: str = msgspec.field(default="", name="roleARN")
    profile: str = ""


class _ArgoConfig(_ArgoSection, frozen=True):
    bearer_token: str = ""
    username: str = ""
    password: str = ""
    proxy_url: str = ""
    tls_client_config: _ArgoTls = _ArgoTls()
    exec_provider_config: _ArgoPlugin | None = None
    aws_auth_config: _ArgoAws | None = None


def secret_of(cluster: ClusterObject, own_namespace: str) -> tuple[str, str]:
    return cluster.spec.secret.namespace or own_namespace, cluster.spec.secret.name


async def read_credentials(
    client: Client, cluster: ClusterObject, own_namespace: str, plugins: Container[str]
) -> Cluster:
    """Raises UserError, with a message that quotes nothing of the Secret, or KubeError."""
    namespace, name = secret_of(cluster, own_namespace)
    try:
        if (secret := await client.find(SECRET, namespace, name)) is None:
            raise UserError("it does not exist")
        profile = profile_in(secret, plugins)
    except (Forbidden, Invalid) as error:
        raise UserError(
            f"the Secret {namespace}/{name} cannot be read ({error.code} {error.reason})"
        ) from None
    except UserError as error:
        raise UserError(f"the Secret {namespace}/{name}: {error}") from None
    source = Path(f"in the Secret {name}")  # For messages. No path starts from it.
    return Cluster(
        "",
        profile=changed(
            profile, alias=f"the cluster {cluster.metadata.name}", server_file=source, user_file=source
        ),
    )


def profile_in(secret: Obj, plugins: Container[str]) -> Profile:
    data = {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}
    if key := next((key for key in _KUBECONFIG_KEYS if key in data), None):
        try:
            profile = parse_profile(data[key])
        except DocumentError:
            raise
        except UserError:
            raise UserError(
                f"{key} is no kubeconfig with a current context, and with that context's server and user"
            ) from None
    elif "server" in data and "config" in data:
        profile = _of_argo(data["server"], data["config"])
    else:
        raise UserError("it has no key value, value.yaml or kubeconfig, and not Argo CD's server and config")
    if refusal := _refusal(profile, plugins):
        raise UserError(refusal)
    plugin = profile.user.exec
    return changed(
        profile, user=replace(profile.user, exec=plugin and replace(plugin, interactive_mode="Never"))
    )


def _refusal(profile: Profile, plugins: Container[str]) -> str:
    server, user, plugin = profile.server, profile.user, profile.user.exec
    paths = {
        "certificate-authority": server.certificate_authority,
        "client-certificate": user.client_certificate,
        "client-key": user.client_key,
        "tokenFile": user.token_file,
    }
    if field := next((field for field, path in paths.items() if path), None):
        return f"{field} names a file, and only inline data counts; try `kubectl config view --flatten`"
    if server.insecure_skip_tls_verify or not profile.url.startswith("https://"):
        return "it does without TLS checks; give an https:// server, and its certificate authority"
    if user.auth_provider:
        return "auth-provider is not taken; give a token, a certificate or an exec plugin"
    if plugin and plugin.command not in plugins:
        return "it has a credential plugin whose command --allow-credential-plugin does not name"
    if plugin and any(_LOADS_CODE.fullmatch(each.name) or "=" in each.name for each in plugin.env):
        return (
            "its credential plugin sets a variable that chooses what code is run, such as PATH or LD_PRELOAD"
        )
    if not (plugin or user.token or user.client_certificate_data or user.username):
        return "it has no token, certificate or credential plugin"
    return ""


def _of_argo(server: bytes, text: bytes) -> Profile:
    try:
        config = msgspec.convert(next(iter(parse_documents(text, "config")), None), _ArgoConfig)
        url = server_url(decode_text(server), "it")
    except (msgspec.ValidationError, Malformed):
        raise UserError("server and config are not as Argo CD writes them") from None
    tls = config.tls_client_config
    place = Server(
        url,
        certificate_authority_data=tls.ca_data or "",
        insecure_skip_tls_verify=tls.insecure,
        tls_server_name=tls.server_name,
        proxy_url=config.proxy_url,
    )
    user = User(
        client_certificate_data=tls.cert_data or "",
        client_key_data=tls.key_data or "",
        token=config.bearer_token,
        username=config.username,
        password=config.password,
        exec=_argo_plugin(config),
    )
    return Profile(None, url, place, Path(), user, Path())


def _argo_plugin(config: _ArgoConfig) -> Plugin | None:
    plugin = config.exec_provider_config
    if aws := config.aws_auth_config:
        options = {"cluster-name": aws.cluster_name, "role-arn": aws.role_arn, "profile": aws.profile}
        flags = (f"--{name}={value}" for name, value in options.items() if value)
        plugin = _ArgoPlugin("aws", args=("eks", "get-token", "--output=json", *flags))
    if plugin is None:
        return None
    env = tuple(NamedValue(name, value) for name, value in (plugin.env or {}).items())
    return Plugin(plugin.command, plugin.api_version, plugin.args or (), env)
