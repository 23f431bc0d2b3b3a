cordon_library(client_files host git image workspace views journal changes PUBLIC host http)
cordon_library(client bring credentials packages policy authoring saved runs session telemetry PUBLIC client_files ${re2} ${yaml})
# Only the work on files is hot, and every run maps the code of the rest.
target_compile_options(client PRIVATE $<${optimised}:-Os>)

cordon_embed(client_files workspace/protected_files.txt)
cordon_embed_folder(client policy/agents)
cordon_embed_folder(client policy/prices)
