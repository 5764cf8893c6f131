"""The eBPF collector: loading, attaching, and turning kernel maps into intervals."""
