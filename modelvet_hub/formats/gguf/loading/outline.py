from modelvet_hub.formats.gguf.loading.header import KEEP, HeaderRecorder, ModelHeader

Outline = ModelHeader
OutlineRecorder = HeaderRecorder
__all__ = ["KEEP", "Outline", "OutlineRecorder"]
