"""Host names resolve as they do for every other program on the node."""

import os

import pytest
from programs import BIN, BUILD, has_namespaces, run


def test_a_name_that_only_nss_knows_reaches_the_coordinator(service, root, tmp_path):
    if not has_namespaces("--mount"):
        pytest.skip("needs a mount namespace")
    (tmp_path / "nsswitch.conf").write_text("hosts: shardkeep\n")
    variables = os.environ | {
        "LD_LIBRARY_PATH": str(BUILD / "lib"),
        "SHARDKEEP_ADDRESS": "only-in-nss:" + service.address.rpartition(":")[2],
    }
    mount = 'mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@"'
    with_nss = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    run(*with_nss, BIN / "shardkeep", "status", cwd=tmp_path, env=variables)
    run(*with_nss, BIN / "quickstart", root / "step-1", cwd=tmp_path, env=variables)
    assert (root / "step-1/.metadata").exists()
