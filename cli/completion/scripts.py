"""`--completion`: the scripts that make a shell ask the commands what Tab should offer.

Each passes the line up to the cursor in a variable, and takes the answer as text, never as code.
`protocol.py` is the other end.
"""

import click

COMMANDS = tuple(
    f"atlas-{name}" for name in ("as", "build", "cuda", "dbg", "dis", "fmt", "ld", "lsp", "run")
)

_BASH = r"""
_atlas_complete() {
    local reply
    COMPREPLY=()
    while IFS= read -r reply; do
        COMPREPLY+=("${reply#?}")
        [[ $reply == +* ]] && compopt -o nospace 2>/dev/null
    done < <(_ATLAS_COMPLETE=bash _ATLAS_LINE=${COMP_LINE:0:COMP_POINT} _ATLAS_REPLACED=$2 \
        "${1/#\~/$HOME}" 2>/dev/null </dev/null)
    return 0
}
complete -F _atlas_complete COMMANDS
"""

_ZSH = r"""
_atlas_complete() {
    local reply line="${(j: :)words[1,CURRENT-1]} ${(qq)${(Q)PREFIX}}"
    local -a whole partial
    _ATLAS_COMPLETE=zsh _ATLAS_LINE=$line "${${(Q)words[1]}/#\~/$HOME}" 2>/dev/null </dev/null |
    while IFS= read -r reply; do
        if [[ $reply == +* ]]; then partial+=("${reply#?}"); else whole+=("${reply#?}"); fi
    done
    compset -P '*[/=:]'
    _describe argument partial -S '' -- whole
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _atlas_complete COMMANDS
"""

_FISH = r"""
function __atlas_complete
    set -lx _ATLAS_COMPLETE fish
    set -lx _ATLAS_LINE (commandline -cp | string collect)
    set -l program (commandline -opc)[1]
    command -q -- $program; or set program $argv[1]
    command -q -- $program; and command $program 2>/dev/null </dev/null
end
for name in COMMANDS
    complete -c $name -e
    complete -c $name -f -k -a "(__atlas_complete $name)"
end
"""

_SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}


def _print_script(context: click.Context, _: click.Parameter, shell: str | None) -> None:
    if shell and not context.resilient_parsing:
        click.echo(_SCRIPTS[shell].strip().replace("COMMANDS", " ".join(COMMANDS)))
        context.exit()


completion_option = click.option(
    "--completion",
    type=click.Choice(list(_SCRIPTS)),
    is_eager=True,
    expose_value=False,
    callback=_print_script,
    help="Print a script that sets up Tab for all the commands, and exit.",
)
