# Herma's own shell in a place: it moves files, starts and watches background commands, and ends processes.
# Set beforehand: scratch and folder (both may start with ~/), running (a file's prefix in scratch), kept_days,
# and own_path, where the PATH may lead to a program that a sandbox left: a file is read without asking the owner.

scratch=${scratch/#\~/$HOME} folder=${folder/#\~/$HOME}
running=$scratch/$running
jobs_path=$PATH PATH=${own_path:-$PATH}
shopt -s nullglob

# A batch item starts this in an empty place, and each process that is spared there counts.
prepare() {
    local left=("$scratch"/*)
    [[ -d $scratch ]] || (umask 077 && mkdir -p "$scratch") || return
    [[ -w $scratch ]] || refuse "$scratch is not writable" || return
    [[ -d $folder ]] || [[ $1 == here ]] || mkdir -p "$folder" || return
    ((${#left[@]})) &&
        find "$scratch" -maxdepth 1 \( -type f -o -name 'skill-*' \) -mtime "+$kept_days" -exec rm -rf {} + 2>/dev/null
    printf '%s\n%s' "$scratch" "$folder"
}

# Each process that is not yet dead, with its parent.
processes() {
    local file line
    if [[ ! -r /proc/self/stat ]]; then
        ps -axo pid=,ppid=,stat= | grep -v ' Z'
        return
    fi
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" && set -- ${line##*) } && [[ $1 != Z ]] && echo "${line%% *} $2"
    done
} 2>/dev/null

# The processes that a command started, wherever they have moved to.
marked() {
    if [[ -r /proc/self/stat ]]; then
        grep -las "HERMA_COMMAND=$1" /proc/[0-9]*/environ | cut -d/ -f3
    else
        ps -axEww -o pid=,command= | awk "/HERMA_COMMAN[D]=$1/ { print \$1 }"
    fi
}

# The arguments are the shell, the command's mark, and the jobs of earlier commands, which are spared.
end_command() {
    local shell=$1 mark=$2 spared=" ${*:3} " table victims= pid parent grown=yes tries
    kill -STOP "$shell" # or it would go on to the next part of the command
    for pid in $(marked "$mark"); do victims+=" $pid "; done
    table=$(processes)
    while [[ $grown ]]; do
        grown=
        while read -r pid parent; do
            [[ $victims == *" $pid "* || $spared == *" $pid "* ]] && continue
            [[ $parent == "$shell" || $victims == *" $parent "* ]] && victims+=" $pid " grown=yes
        done <<<"$table"
    done
    kill -KILL "$shell"
    kill -TERM $victims
    local deadline=$((SECONDS + 3))
    for ((tries = 0; tries < 40 && SECONDS < deadline; tries++)); do
        table=$'\n'$(processes) grown=
        for pid in $victims; do [[ $table =~ $'\n'\ *$pid\  ]] && grown=yes; done
        [[ $grown ]] || break
        sleep 0.05
    done
    kill -KILL ${grown:+$victims} $(marked "$mark")
    rm -f "$running$shell"
} 2>/dev/null

# Once Herma has gone, nobody would read a foreground command's output or enforce its timeout.
leave() {
    local file command
    exec >/dev/null 2>&1
    echo # flushes a reply that could not be sent, or a $(...) below could inherit it
    for file in "$running"*; do
        [[ -f $file && $file != *.names ]] && command=$(head -n 1 "$file") && [[ $command ]] && end_command $command
        rm -f "$file"
    done
}
trap leave EXIT
trap exit HUP PIPE

# Takes so many bytes of base64 from Herma, which stand for so many bytes of data.
# All are read whatever fails, or the rest would be taken for commands.
receive() {
    local expected=$2
    head -c "$1" | {
        "${@:3}"
        local status=$?
        cat >/dev/null
        return $status
    }
}

# A lost link looks like the end of the data.
arrived_whole() {
    (($(wc -c <"$1") == expected)) || refuse "Only a part of it arrived"
}

# Sets `path`. With links followed, so that replacing a file keeps them.
resolve() {
    path=$1
    [[ $path == \~ || $path == \~/* ]] && path=$HOME${path:1}
    [[ $path == /* ]] || path=$folder/$path
    [[ ! -L $path ]] || path=$(readlink -f "$path") || refuse "It links into a folder that does not exist"
}

refuse() {
    printf '%s' "$1"
    return "${2-1}"
}

readable() {
    resolve "$1" || return
    local above=${path%/*} hint=
    while [[ $above && ! -d $above ]]; do
        above=${above%/*} hint=$'.\nThe path exists as far as '${above:-/}
    done
    [[ -e $path ]] || refuse "No such file or directory$hint" 2 || return
    [[ -f $path ]] || refuse "It is not a regular file"
}

# So many bytes from a line on, of a file or of a folder's listing.
read_page() {
    resolve "$1" || return
    if [[ -d $path ]]; then
        [[ -r $path ]] || refuse "Permission denied" || return
        LC_ALL=C ls -1Ap "$path/" | tail -n "+$2" | head -c "$3"
        return
    fi
    readable "$1" || return
    if (($2 == 1)); then
        head -c "$3" "$path"
    else
        head -c 0 "$path" && tail -n "+$2" "$path" 2>/dev/null | head -c "$3"
    fi
}

small_enough() {
    readable "$1" || return
    (($(wc -c <"$path") <= $2)) || refuse "It is over the limit of $(($2 >> 20)) MiB. Use \`shell\`"
}

read_whole() {
    small_enough "$@" && cat <"$path"
}

count_lines() {
    small_enough "$@" && LC_ALL=C grep -ac '' <"$path"
}

# Changes when its content does. BusyBox may lack cksum.
stamp_file() {
    small_enough "$@" && { cksum 2>/dev/null || md5sum; } <"$path"
}

read_block() {
    readable "$1" && dd if="$path" bs="$3" skip="$2" count=1 2>/dev/null
}

# A crash leaves the old text or the new. The draft starts as a copy, which keeps the mode and the owner.
write_whole() {
    trap '' PIPE # so that the draft is removed even when nobody is left to tell
    resolve "$1" || return
    [[ $path != */ ]] || refuse "It names a folder, not a regular file" || return
    local draft=${path%/*}/.herma-$$-$RANDOM
    if [[ -e $path ]]; then
        [[ -f $path ]] || refuse "It is not a regular file" || return
        : >>"$path" && cp -p "$path" "$draft"
    else
        mkdir -p "${path%/*}/"
    fi && (
        set -o pipefail
        problem=$(base64 -d | dd of="$draft" bs=65536 conv=fsync 2>&1) || refuse "${problem%%$'\n'*}"
    ) && arrived_whole "$draft" && mv -f "$draft" "$path" && printf '%s' "$path" && return
    rm -f "$draft" 2>/dev/null
    return 1
}

has_folder() {
    [[ ! -d $1 ]] || { touch "$1" && echo yes; } # what is in use is not cleaned up
}

# From a tar file. The folder appears whole or not at all.
unpack_folder() {
    local draft=$1.$$
    mkdir -p "$draft" && base64 -d >"$draft.tar" && arrived_whole "$draft.tar" && tar -xmf "$draft.tar" -C "$draft" &&
        { [[ -d $1 ]] || mv "$draft" "$1"; }
    local status=$?
    rm -rf "$draft" "$draft.tar"
    return $status
}

erase_scratch() {
    local prefix
    for prefix; do rm -rf "${scratch:?}/${prefix:?}"* || return; done
}

remove_file() {
    resolve "$1"
    rm -f "$path"
}

# A background command has a folder, where its output and exit code wait for Herma however long it is away.
# Of the output, so many KiB are kept, and its end. `head` would do that too, but holds back what it has read.
start_job() {
    local job=$scratch/$1 watcher='trap "" HUP
        { PATH=$2 "$BASH" --noprofile --norc "$0/script"; echo $? >"$0/code"; } 2>&1 | {
            (trap "" XFSZ; ulimit -f "$1"; exec cat) ||
                { printf "\n[Output is missing here: it passed the limit, or the disk was full.]\n" && tail -c 4000; }
        } >>"$0/output"
        mv "$0/code" "$0/exit"'
    mkdir "$job" && base64 -d >"$job/script" && arrived_whole "$job/script" || return
    mkfifo "$job/input" && : >"$job/output" || return
    set -m # a process group of its own
    # The pipe is opened before the fork, since what is written to it while nobody holds it is lost.
    { HERMA_COMMAND=$1 "$BASH" --noprofile --norc -c "$watcher" "$job" "$2" "$jobs_path" <&0 &>/dev/null & } <>"$job/input"
    echo $! >"$job/pid"
}

# After a reboot, the pid may be another process's.
job_runs() {
    local pid
    read -r pid <"$scratch/$1/pid" && kill -0 "$pid" || return
    [[ ! -r /proc/self/stat ]] || grep -qas "HERMA_COMMAND=$1" "/proc/$pid/environ" ||
        { sleep 0.2 && grep -qas "HERMA_COMMAND=$1" "/proc/$pid/environ"; } # it may just be starting
} 2>/dev/null

# A line with the state (running, lost or the exit code) and the output's size, then the output from an offset on.
poll_job() {
    local job=$scratch/$1 state=lost size=0
    [[ ! -s $job/exit ]] && job_runs "$1" && state=running
    [[ -s $job/exit ]] && read -r state <"$job/exit"
    [[ -s $job/output ]] && size=$(($(wc -c <"$job/output")))
    echo "$state $size"
    ((size > $2)) || return 0
    tail -c "+$(($2 + 1))" "$job/output" 2>/dev/null | head -c $((size - $2 < $3 ? size - $2 : $3))
}

feed_job() {
    local writer tries
    base64 -d <&0 1<>"$scratch/$1/input" &
    writer=$!
    for ((tries = 0; tries < 100; tries++)); do
        kill -0 $writer 2>/dev/null || return 0
        sleep 0.02
    done
    kill $writer
    refuse "The command is not reading its input, so only a part was sent"
}

cancel_job() {
    job_runs "$1" && end_command "$(<"$scratch/$1/pid")" "$1"
    return 0
}

drop_job() {
    rm -rf "${scratch:?}/$1"
}

# Each request ends with a NUL, so one that was cut short is never run. Nor does bash read them as a script: if its
# input were reset, as when Herma is killed, it would then exit without running `leave`.
while IFS= read -r -d '' request; do eval "$request"; done; exit
