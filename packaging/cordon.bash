# shellcheck shell=bash
# Completion for cordon, from its own help, so that the two cannot differ.
_cordon() {
  local word=${COMP_WORDS[COMP_CWORD]} words=() given help choices
  for given in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $given != -- ]] || return 0
    [[ $given == -* || ${#words[@]} -ge 2 ]] || words+=("$given")
  done
  [[ ${words[0]:-} =~ ^(audit|image|policy|snapshot)$ ]] || words=("${words[@]:0:1}")
  help=$(cordon "${words[@]}" --help 2>/dev/null)
  if [[ $word == -* ]]; then
    choices=$(grep -oE '^  (-.,)?--[a-z-]+' <<<"$help" | grep -oE -- '--[a-z-]+')
  else
    choices=$(grep -oE '^  [a-z][a-z-]* ' <<<"$help")
    [[ $help != *$'\n  RUN '* ]] || choices+=" last $(cordon ps --all 2>/dev/null | awk 'NR > 1 { print $2 == "-" ? $1 : $2 }' | tail -n 20)"
  fi
  # shellcheck disable=SC2207  # zsh's emulation has no mapfile.
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _cordon cordon
