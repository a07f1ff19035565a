# Bash completion for thaw(1), thawcat and thawctl(1). The options come from each program's --help.
# shellcheck shell=bash

_thaw_offer() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@")
}

_thaw_offer_paths() {
    compopt -o filenames 2>/dev/null
    _thaw_offer "$@"
}

_thaw_options() {
    "$1" --help 2>/dev/null | grep -oE -- '--(\[no-\])?[a-z][a-z-]+' | sed 's/^--\[no-\]\(.*\)/--\1\n--no-\1/' | sort -u
}

# Succeeds if the word is the value of this option.
_thaw_value() {
    case $1 in
    --engine) _thaw_offer -W 'auto opencl cpu' -- "$2" ;;
    --format) _thaw_offer -W 'zstd openzl lz4 lz4-block snappy snappy-framed gzip zlib deflate
        blosc lz4-sized hdf5-lz4 hdf5-bitshuffle
        snappy-java hadoop-snappy hadoop-lz4 lz4-java mozlz4 zip' -- "$2" ;;
    --output-dir-flat | --output-dir-mirror) _thaw_offer_paths -d -- "$2" ;;
    -o | --output | -D | --dictionary | --patch-from | --filelist | --socket) _thaw_offer_paths -f -- "$2" ;;
    -M | --memory | -S | --suffix | --size | --element-size | --offset | --length) ;;
    *) return 1 ;;
    esac
}

# Any file that starts right, if none has a known suffix: the content decides the format.
_thaw_inputs() {
    local path
    compopt -o filenames 2>/dev/null
    while IFS= read -r path; do
        [[ -d $path || ${path,,} =~ \.(zstd?|tzst|zl|(t|moz|json|bak)?lz4|sz|snappy|[bt]?gz|taz|zz?|zlib|zip|deflate)$ ]] && COMPREPLY+=("$path")
    done < <(compgen -f -- "$1")
    ((${#COMPREPLY[@]})) || _thaw_offer -f -- "$1"
}

_thaw() {
    local program=$1 word=$2 previous=$3 commands='status devices metrics explain bench'
    COMPREPLY=()
    # Bash cuts --option=value into three words.
    [[ $word == = ]] && word=
    [[ ${COMP_WORDS[COMP_CWORD]} == = ]] && previous=${COMP_WORDS[COMP_CWORD - 1]}
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}

    if _thaw_value "$previous" "$word"; then
        return
    elif [[ $word == -* ]]; then
        _thaw_offer -W "$(_thaw_options "$program")" -- "$word"
    elif [[ $program != *thawctl ]]; then
        _thaw_inputs "$word"
    elif [[ " ${COMP_WORDS[*]:1:COMP_CWORD-1} " =~ \ (${commands// /|})\  ]]; then
        _thaw_offer_paths -f -- "$word"
    else
        _thaw_offer -W "$commands" -- "$word"
    fi
}

complete -F _thaw thaw thawcat thawctl
