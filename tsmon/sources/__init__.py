"""Where bytes come from: a `Store` lists and reads, and a `Source` reports what has changed in one.

Over ssh the poller runs on the server. So whatever `ssh/probe.py` imports, here and in other packages, may
use only the standard library of Python 3.8.
"""
