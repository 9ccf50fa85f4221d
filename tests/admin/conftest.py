from tests.admin.seen import seen

__all__ = ["seen"]
