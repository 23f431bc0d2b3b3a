cordon_library(server base cluster sandboxes mcp api PUBLIC client)
cordon_embed(server api/openapi.json mcp/tools.json)
target_compile_definitions(server PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
# It spends its time in the kernel, and every run maps the program that has it.
target_compile_options(server PRIVATE $<${optimised}:-Os>)
