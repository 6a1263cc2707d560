#pragma once

#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <string>

#include "models/kind.h"

namespace congru {

// Its subcommands and flags, but for the hidden ones.
inline std::string words_after(const CLI::App& command) {
  std::vector<std::string> words;
  for (const CLI::App* inner : command.get_subcommands({})) {
    if (!inner->get_group().empty()) words.push_back(inner->get_name());
  }
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_group().empty() && !option->get_lnames().empty())
      words.push_back("--" + option->get_lnames().front());
  }
  return fmt::to_string(fmt::join(words, " "));
}

inline std::string bash_completion(const CLI::App& app) {
  std::vector<std::string_view> kinds;
  for (const KindRules& kind : rules_of_all_kinds()) kinds.push_back(kind.name);
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    for (const CLI::App* inner : command->get_subcommands({}))
      cases += fmt::format("    *:'{} {}') words='{}' ;;\n", command->get_name(), inner->get_name(),
                           words_after(*inner));
    cases += fmt::format("    *:'{} '*) words='{}' ;;\n", command->get_name(), words_after(*command));
  }
  return fmt::format(R"script(# In zsh, run this first: autoload -U bashcompinit && bashcompinit
_congru() {{
  local words current=${{COMP_WORDS[COMP_CWORD]}}
  case "${{COMP_WORDS[COMP_CWORD - 1]}}:${{COMP_WORDS[1]}} ${{COMP_WORDS[2]}}" in
    --kind:*) words='{}' ;;
    --device:*) words='auto cpu cuda' ;;
    --launcher:*) words='local ssh slurm mpi manual' ;;
{}  esac
  ((COMP_CWORD > 1)) || words='{}'
  COMPREPLY=($(compgen -W "$words" -- "$current"))
  # Where a file may come, flags are offered only after a hyphen.
  [[ $COMP_CWORD == 1 || $current == -* || $words != *--* || -n $current ]] || COMPREPLY=()
}}
complete -o default -F _congru congru)script",
                     fmt::join(kinds, " "), cases, words_after(app));
}

}  // namespace congru
