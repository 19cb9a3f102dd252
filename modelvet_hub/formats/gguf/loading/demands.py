from modelvet_hub.formats.gguf.loading.table import load_table

load_demands = load_table
