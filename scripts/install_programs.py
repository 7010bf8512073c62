"""Install those of the named programs (postgres, redis, pgbouncer, chromium, curl, jq) that the tests cannot find."""

import os
import shlex
import shutil
import subprocess
import sys

from tests.support.programs import FINDERS, MissingProgram

_SAME = {"pgbouncer": "pgbouncer", "curl": "curl", "jq": "jq"}
PACKAGES = {
    "apt-get": {"postgres": "postgresql", "redis": "redis-server", "chromium": "chromium-headless-shell", **_SAME},
    "dnf": {"postgres": "postgresql-server", "redis": "redis", "chromium": "chromium", **_SAME},
    "brew": {"postgres": "postgresql@17", "redis": "redis", "chromium": "google-chrome", **_SAME},
}
DEBIAN_SERVICES = {"pgbouncer": "pgbouncer", "postgres": "postgresql", "redis": "redis-server"}


def missing(names: list[str]) -> dict[str, str]:
    """Each program that cannot be found, with what to do about it."""
    remedies = {}
    for name in names:
        try:
            FINDERS[name]()
        except MissingProgram as error:
            remedies[name] = str(error)
    return remedies


def succeeds(*command: str) -> bool:
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def installation(manager: str, names: list[str]) -> list[list[str]]:
    packages = [PACKAGES[manager][name] for name in names]
    if manager == "brew":
        return [["brew", "install", *packages]]
    if manager == "dnf":
        return [["dnf", "install", "-y", *packages]]

    install = ["apt-get", "install", "-y", "-q", "--no-install-recommends", *packages]
    commands = [["apt-get", "update", "-q"], ["env", "DEBIAN_FRONTEND=noninteractive", *install]]
    # Debian starts what it installs. The tests run private servers, so turn off what this would start.
    services = [DEBIAN_SERVICES[name] for name in names if name in DEBIAN_SERVICES]
    new = [service for service in services if not succeeds("systemctl", "is-active", service)]
    if new and os.path.isdir("/run/systemd/system"):
        commands.append(["systemctl", "disable", "--now", *new])
    return commands


def install(manager: str, names: list[str]) -> None:
    commands = installation(manager, names)
    if manager != "brew" and os.geteuid() != 0:
        if not succeeds("sudo", "-n", "true"):
            lines = "".join(f"\n    sudo {shlex.join(command)}" for command in commands)
            sys.exit(f"Missing: {', '.join(names)}. Installing needs root. Run this, then try again:{lines}")
        commands = [["sudo", "-n", *command] for command in commands]
    for command in commands:
        print(f"==> {shlex.join(command)}", flush=True)
        # One unreachable source fails `apt-get update` yet leaves the rest usable: go by the result.
        subprocess.run(command, stdin=subprocess.DEVNULL, check=False)


def main(names: list[str]) -> None:
    wanted = missing(names)
    if not wanted:
        return
    if manager := next(filter(shutil.which, PACKAGES), None):
        install(manager, list(wanted))
    if remedies := missing(names):
        sys.exit("\n".join(remedies.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
