"""Named accounts for the loopback Hub, which by itself knows one user."""

from testkit.hub import Hub
from testkit.server import json_reply


def add_accounts(hub: Hub, *names: str) -> dict[str, str]:
    """Make `whoami` know these users, and return the token of each."""
    tokens = {name: f"hf_{number:034d}" for number, name in enumerate(names)}
    users = {f"Bearer {token}": name for name, token in tokens.items()}

    def whoami(request):
        name = users.get(request.headers.get("authorization"))
        if not (name and request.url == "/api/whoami-v2"):
            return None
        request.kind = "whoami"
        return json_reply({"type": "user", "name": name, "orgs": []})

    hub.routes.insert(0, whoami)
    return tokens
