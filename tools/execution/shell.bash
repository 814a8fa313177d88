# A user's shell. It needs bash 3.2 and the usual small tools, as GNU, BSD or BusyBox has them.
# Set beforehand: __herma_state (a file), __herma_start (a folder), __herma_running (a file's prefix).

# Nobody can type, so whatever would wait for a person fails at once.
export TERM=dumb PAGER=cat GIT_PAGER=cat GIT_TERMINAL_PROMPT=0 PYTHONUNBUFFERED=1
export EDITOR="sh -c 'echo \"No editor can open here. Pass the text as an option, such as -m.\" >&2; exit 1' --"
export GIT_EDITOR=$EDITOR
shopt -s expand_aliases
__herma_path=$PATH __herma_folder=$__herma_start

# Lists the variables without starting a process, which would cost more than most commands do. It goes through a file
# that is overwritten in place, since emptying a file makes some file systems flush it.
# Not with `1<>`, which `declare -f` prints as `<>`: these functions are read back from its output.
__herma_list() {
    { builtin compgen -v -X '__herma*' && builtin printf '\0'; } 216<>"$__herma_running$$.names" >&216
    IFS=$'\n' builtin read -r -d '' -a __herma_names <"$__herma_running$$.names"
}
__herma_list
for __herma_name in "${__herma_names[@]}"; do printf -v "__herma_0_$__herma_name" %s "${!__herma_name}"; done

# Writes a script that rebuilds this shell. Only what has changed is in it, so a later client's PATH still counts.
__herma_save() {
    local __herma_name __herma_first IFS=' '
    __herma_folder=${PWD-/}
    builtin read -r __herma_name <"$__herma_state.owner"
    [[ $__herma_name == "$__herma_id" ]] || return 0
    __herma_list
    {
        builtin shopt -p
        builtin shopt -po pipefail noclobber noglob
        builtin umask -p
        builtin declare -p __herma_folder
        for __herma_name in "${__herma_names[@]}"; do
            case $__herma_name in
            _ | BASH* | COMP_* | RANDOM | SRANDOM | EPOCH* | SECONDS | LINENO | HISTCMD | PIPESTATUS | FUNCNAME | SHELLOPTS | DIRSTACK | PWD | IFS | POSIXLY_CORRECT | HERMA_COMMAND) continue ;;
            esac
            __herma_first=__herma_0_$__herma_name
            [[ ${!__herma_first+set} && ${!__herma_first} == "${!__herma_name}" ]] || builtin declare -p "$__herma_name"
        done
        for __herma_first in ${!__herma_0_@}; do
            __herma_name=${__herma_first#__herma_0_}
            [[ ${!__herma_name+set} ]] || builtin echo "builtin unset $__herma_name"
        done
        builtin declare -f
        builtin alias -p
        builtin echo return # what follows is left from a longer version
    } 216<>"$__herma_state" >&216
}

# The EXIT trap saves the state too, but a command may put its own there. `set -e` comes here through the ERR trap.
exit() {
    {
        __herma_status=$?
        ((BASH_SUBSHELL)) || [[ ! ${__herma_mark-} ]] || (builtin set +eux && __herma_save)
    } 2>/dev/null
    builtin exit "${@:-$__herma_status}"
}

# Sets __herma_gone if the shell's folder no longer exists.
__herma_enter() {
    __herma_gone=
    [[ . -ef $__herma_folder ]] && return
    local __herma_before=${OLDPWD-$__herma_start}
    builtin cd -- "$__herma_folder" && OLDPWD=$__herma_before && return
    __herma_gone="The folder $__herma_folder is gone, so this ran in"
    command mkdir -p -- "$__herma_start"
    builtin cd -- "$__herma_start" || builtin cd /
    __herma_gone="${__herma_gone//$'\n'/ } ${PWD//$'\n'/ }."
}

# Commands write to descriptor 218, a pipe that `cat` copies to Herma on 217. Once a command may have left a server
# holding that pipe, the shell takes a new one. The old one is drained, so the server neither blocks nor is heard.
__herma_new_pipe() {
    local PATH=$__herma_path pipe=$__herma_running$$.pipe
    [[ ${__herma_copier-} ]] && builtin kill -9 "$__herma_copier"
    command mkfifo -m 600 "$pipe" && exec 218<>"$pipe" 219<"$pipe" 218>|"$pipe" || builtin exit
    command rm -f "$pipe"
    __herma_copier=$({
        builtin trap '' HUP
        (exec cat <&219 >&217) &
        builtin echo $!
        exec >/dev/null 217>&-
        builtin wait
        exec cat <&219
    } 218>&- &)
    exec 219<&-
}

# Whether no process that is newer than the command is left. Only Linux tells, by handing out its numbers in order.
__herma_is_alone() {
    local IFS= __herma_last __herma_now __herma_pid=$__herma_newest
    [[ $__herma_pid && /proc/self -ef /proc/$$ ]] && builtin read -r __herma_last </proc/sys/kernel/ns_last_pid || return
    ((__herma_pid <= __herma_last && __herma_last < __herma_pid + 100)) || return
    while ((++__herma_pid <= __herma_last)); do [[ ! -e /proc/$__herma_pid ]] || return; done
    builtin read -r __herma_now </proc/sys/kernel/ns_last_pid && ((__herma_now == __herma_last)) # none forked meanwhile
}

# The arguments are the command's mark, and the jobs of earlier commands.
__herma_begin() {
    __herma_mark=$1 __herma_job=${!-} __herma_newest=
    IFS= builtin read -r __herma_newest </proc/sys/kernel/ns_last_pid || builtin :
    builtin export HERMA_COMMAND=$1
    builtin echo "$$ $*" 216<>"$__herma_running$$" >&216
    __herma_enter
    builtin printf '%s %s %s\n' "<$1>" $$ "$__herma_gone" >&218
}

# Prints the mark, the exit code, whether the shell is gone, stays or stays alone, and the jobs if one is new.
__herma_end() {
    builtin set +euxv
    builtin unset HERMA_COMMAND
    [[ $__herma_mark ]] || return 0
    local jobs= mark=$__herma_mark fate=$1
    [[ $fate == stays ]] && __herma_is_alone && fate=alone
    __herma_mark=
    [[ ${!-} == "$__herma_job" ]] || jobs="$! $(builtin jobs -p)"
    __herma_save
    builtin echo 216<>"$__herma_running$$" >&216
    builtin printf '%s %s %s %s\n' "</$mark>" "$__herma_status" "$fate" "${jobs//$'\n'/ }" >&218
}
