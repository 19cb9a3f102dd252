"""How `modelvet-hub run` puts a program, and the programs that it starts, behind the gate.

`script` runs a Python program in this process. `command` runs any program as a child, with its Hub
address set to a private gate. Either way, every Python further down is guarded: `inheritance` puts
the policy in the environment and `startup/` on `PYTHONPATH`, and in each new Python `bootstrap`
then starts the guard. `cached_files` hides refused files from native clients, and
`refusals` prints why the gate said no.
"""
