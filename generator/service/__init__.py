"""The pool: worker processes, what keeps them running, and the address that lists them."""
