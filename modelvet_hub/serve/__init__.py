"""The gate as an HTTP server, for any client that can be pointed at another Hub endpoint.

`modelvet-hub serve` runs it for a team, and `modelvet-hub run` runs a private one for one command.
Each file goes through `gate/` exactly as it does when `pull` is given that file's name.

| A request passes | Module |
|---|---|
| TLS, and the limits on connections, headers and time | `listener`, `limits` |
| The checks of its host name and its path | `handler`, `hosts`, `routes`, `exchange` |
| On to the Hub, if it carries no file content | `relay` |
| Asking the Hub whether this client may have it | `access`, `records` |
| Bans, and approvals that have ended | `recalls` |
| The gate, once for all the clients that ask | `repo_gate`, `deliveries`, `cache_limit` |
| The reply | `files`, `sent_bytes`, `xet`, `listings`, `expansions`, `ollama`, `refusals` |
| The log and the metrics | `telemetry`, `accounts` |

`server` puts these together, and `reloading` keeps the policy current.
The HTTP side runs on one event loop. The gate blocks, so it runs in threads (`shared_calls`).
"""
