"""What an edit to a policy changes in its behaviour: `sidecar diff`.

A new drop is any change by which a message that would have been kept may now be gone for good. Where that
can't be ruled out, as with a reworded expression, it counts.
"""
