from modelvet_hub.formats.gguf.loading.language_models import trained_context, will_load

outlook = will_load
__all__ = ["outlook", "trained_context"]
