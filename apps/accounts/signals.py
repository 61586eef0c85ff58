from django.dispatch import Signal

# Sent with `subject`, `kind`, `by` and `data`, in the change's transaction. The ledger app records it as an event.
changed = Signal()
