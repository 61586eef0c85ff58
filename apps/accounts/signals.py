from django.dispatch import Signal

# With `subject`, `kind`, `by` and `data`, in the change's transaction. The ledger lies above this app, and records it.
changed = Signal()
