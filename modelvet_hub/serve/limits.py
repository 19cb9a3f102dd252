"""Every limit and waiting time of the server. docs/serve.md states the same numbers."""

# What one client may ask of the server.
MAX_CONNECTIONS = 1000
MAX_HEADERS = 64
MAX_HEADER_BYTES = 8190  # of the request line, and of each header
MAX_BODY_BYTES = 1 << 20
MAX_UPLOAD_BYTES = 2 << 30  # of a commit or a xorb, which are passed on as they arrive
IDLE_SECONDS = 30.0  # to send a whole request, and between two requests
SLICE_BYTES = 2 << 20  # a reply is sent in slices of at least this size
SLICE_SECONDS = 120.0  # and a client that takes longer over one is dropped

# How much work runs at once. More of it waits for its turn.
MAX_LOOKUPS = 32
MAX_DELIVERIES = 32
MAX_RELAYED = 32  # and as many uploads

# How long an answer is remembered.
ACCESS_SECONDS = 10.0
REFUSAL_SECONDS = 10.0
PASS_SECONDS = 300.0

# How long the Hub may take over a relayed request, and over the reply to an upload.
RELAY_SECONDS = 45.0
UPLOAD_SECONDS = 280.0

# hf_xet fetches a file in many requests. Between them, the file is kept from eviction.
XET_HOLD_SECONDS = 30.0
MAX_XET_TICKETS = 4096

# How often the policy and the lock file are looked at, and how long a change is left to settle.
POLICY_POLL_SECONDS = 0.5
POLICY_SETTLE_SECONDS = 0.2

# How long a client is left in silence. huggingface_hub gives up after 10 s, and nginx after 60 s.
SHORT_PATIENCE_SECONDS = 7.0
PATIENCE_SECONDS = 50.0
DRIP_SECONDS = 3.0

# How long replies may go on after SIGTERM. Container runtimes send SIGKILL after 10 s.
STOP_SECONDS = 5.0
