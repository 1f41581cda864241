"""What can be checked of the deployments without Docker or Kubernetes."""

import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from prefect import settings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
OLDEST_KUBERNETES = min(kubernetes_validate.utils.all_versions())
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def load_resources():
    """The operator's own kind is unfolded into the pods and the service that it stands for."""
    for path in sorted(DEPLOY.glob("kubernetes/*.yaml")):
        for resource in yaml.safe_load_all(path.read_text()):
            if resource["kind"] != "DaskCluster":
                yield resource
                continue
            scheduler = resource["spec"]["scheduler"]
            worker = resource["spec"]["worker"]
            common = {"apiVersion": "v1", "metadata": resource["metadata"]}
            yield common | {"kind": "Service", "spec": scheduler["service"]}
            yield from (common | {"kind": "Pod", "spec": p["spec"]} for p in (scheduler, worker))


def load_helm_values(chart):
    return yaml.safe_load((DEPLOY / "kubernetes" / "helm" / f"{chart}.yaml").read_text())


def test_compose_file_matches_its_schema():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]

    assert subprocess.run([*check, DEPLOY / "compose.yaml"]).returncode == 0


def test_compose_publishes_only_the_ui_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}

    assert published == {"prefect": ["127.0.0.1:4200:4200"]}


def test_compose_without_passwords_does_not_start():
    secrets = {
        (name, key): value
        for name, service in SERVICES.items()
        for key, value in service.get("environment", {}).items()
        if key.endswith(("PASSWORD", "AUTH_STRING"))
    }

    assert ("prefect", "PREFECT_SERVER_API_AUTH_STRING") in secrets
    assert all(re.fullmatch(r"(admin:)?\$\{\w+:\?.*\}", value) for value in secrets.values())


def test_manifest_settings_are_known_to_prefect():
    text = "".join(path.read_text() for path in DEPLOY.rglob("*.yaml")) + DOCKERFILE
    named = set(re.findall(r"\bPREFECT_(?:SERVER|API)_\w+", text))

    assert [name for name in named if not hasattr(settings, name)] == []


def test_dockerfile_pins_prefect_and_is_not_root():
    pinned = re.search(r"^prefect==(\S+)", (ROOT / "constraints.txt").read_text(), re.M)[1]
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.M)).split()

    assert f"FROM prefecthq/prefect:{pinned}-" in DOCKERFILE
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.M) == ["1001"]
    assert all((ROOT / path).exists() for path in copied)


@pytest.mark.parametrize("resource", [*load_resources()], ids=lambda resource: resource["kind"])
def test_kubernetes_resources_match_schemas_and_stay_private(resource):
    assert kubernetes_validate.validate(resource, OLDEST_KUBERNETES, strict=True)

    spec = resource.get("spec", {})
    if resource["kind"] == "Service":
        assert spec["type"] == "ClusterIP"
    if resource["kind"] in ("Pod", "Job"):
        assert spec.get("template", resource)["spec"]["securityContext"]["runAsNonRoot"]


def test_helm_charts_take_passwords_from_secrets():
    server = load_helm_values("prefect-server")
    worker = load_helm_values("prefect-worker")["worker"]
    login = {"enabled": True, "existingSecret": "prefect-auth"}

    assert server["server"]["basicAuth"] == login
    assert worker["selfHostedServerApiConfig"]["basicAuth"] == login
    assert not server["postgresql"]["enabled"]


def test_helm_server_leases_outlive_the_pod():
    server = load_helm_values("prefect-server")["server"]
    home = {item["name"]: item["value"] for item in server["env"]}["PREFECT_HOME"]
    (mount,) = (item for item in server["extraVolumeMounts"] if item["mountPath"] == home)
    (volume,) = (item for item in server["extraVolumes"] if item["name"] == mount["name"])
    claims = [
        r["metadata"]["name"] for r in load_resources() if r["kind"] == "PersistentVolumeClaim"
    ]

    assert volume["persistentVolumeClaim"]["claimName"] in claims
