"""What the user lets through, and where that is written down.

The checks in `formats/` only report what they see. `policy` holds the `Policy` class, `judging`
gives each finding its severity, and `admission` has the policy's own rules. `loading` finds and
reads a policy file, and `editing` changes one.
"""
