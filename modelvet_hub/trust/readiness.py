from modelvet_hub.trust.key_files import check_keys

__all__ = ["check_keys"]
