"""The functions of the sh script. `@NAME@` is filled in for each plan."""

from cudaplan.render import updating

START = """\
# Installs into $CUDAPLAN_ENV (default: ./@FOLDER@). Where no GPU is in sight, as on a login node,
# set CUDAPLAN_SKIP_GPU_CHECK=1. CUDAPLAN_UPDATE=1 brings an earlier plan's environment up to this one.
set -eu

fail() {
    printf 'cudaplan: %s\\n' "$*" >&2
    exit 1
}
"""

NUMBER = """\
number() {
    printf '%s\\n' "$1" | awk -F. '{ printf "%d", $1 * 1000000 + $2 * 1000 + $3 }'
}
"""

CHECK_GPUS = """\
refuse() {
    fail "this machine has $name ($kind) on driver $driver. The plan is for @PLANNED@." '@HINT@'
}

check_gpus() {
    command -v nvidia-smi >/dev/null || fail 'nvidia-smi was not found: is the NVIDIA driver installed? @HINT@'
    gpus=$(nvidia-smi --query-gpu=compute_cap,driver_version,name --format=csv,noheader 2>/dev/null) ||
        gpus=$(nvidia-smi --query-gpu=pci.device_id,driver_version,name --format=csv,noheader) ||
        fail "nvidia-smi failed: $gpus"
    [ -n "$gpus" ] || fail 'nvidia-smi lists no GPU.'
    printf '%s\\n' "$gpus" | tr -d '\\r' | while IFS=', ' read -r kind driver name; do
        case $(printf '%s' "$kind" | tr '[:upper:]' '[:lower:]' | sed 's/^0x\\(....\\)10de$/\\1/') in
@CASES@
            *) refuse ;;
        esac
        if [ "$lowest" -gt 0 ]; then
            case $driver in [0-9]*) ;; *) refuse ;; esac
            if [ "${driver%%.*}" -lt "$lowest" ] || [ "${driver%%.*}" -gt "$highest" ]; then refuse; fi
        fi
    done
}
"""

FIND_TOOLKIT = """\
holds_toolkit() {
    # As NVIDIA, conda and Debian lay it out.
    for header in "$1"/include "$1"/targets/*/include; do
        for library in "$1"/lib64 "$1"/lib "$1"/lib/*-linux-gnu; do
            [ -x "$1/bin/nvcc" ] && [ -f "$header/cuda_runtime.h" ] && [ -e "$library/libcudart.so" ] && return
        done
    done
    return 1
}

# torch takes CUDA_HOME, then CUDA_PATH, then the folder above the nvcc on PATH.
find_toolkit() {
    if [ -z "$CUDA_HOME" ]; then
        nvcc=$(command -v nvcc)
        CUDA_HOME=${nvcc%/*/*}
        if ! holds_toolkit "$CUDA_HOME"; then
            # That nvcc may be a wrapper or a link. The real one says where it is.
            real=$("$(readlink -m "$nvcc")" --dryrun -x cu -E /dev/null 2>&1 | sed -n 's/^#. _HERE_=//p')
            [ -z "$real" ] || CUDA_HOME=${real%/*}
        fi
    fi
    holds_toolkit "$CUDA_HOME" ||
        fail "torch would build with the CUDA toolkit in $CUDA_HOME, which lacks nvcc, cuda_runtime.h or libcudart.so." \\
            'Install the CUDA @NVCC@ toolkit, and name its folder in CUDA_HOME.'
    export CUDA_HOME
}
"""

# The mark is written before anything else, so that a run which was cut off can be run again.
CLAIM = f"""\
restore() {{
    [ -d "$backup" ] || return 0
    rm -rf "$folder"
    mv "$backup" "$folder"
    echo 'cudaplan: {updating.RESTORED}' >&2
}}

back_up() {{
    [ -f "$folder/{updating.RECORD}" ] && while read -r key name; do
        case $key in
            @KEYS@) ;;
            *) if [ -n "$name" ]; then dropped="$dropped $name"; else anew=1; fi ;;
        esac
    done <"$folder/{updating.RECORD}" || anew=1
    trap restore EXIT
    trap 'exit 1' HUP INT TERM
    if [ -n "$anew" ]; then
        dropped=
        mv "$folder" "$backup"
        return
    fi
    # Hard links take no space. pip and conda replace files and never write into them, but for conda's history.
    cp -al "$folder" "$backup.tmp" 2>/dev/null || {{ rm -rf "$backup.tmp" && cp -a "$folder" "$backup.tmp"; }}
    [ ! -d "$folder/conda-meta" ] || cp --remove-destination "$folder/conda-meta/history" "$backup.tmp/conda-meta/"
    mv "$backup.tmp" "$backup"
}}

claim_prefix() {{
    folder=$(readlink -m "$prefix")
    backup=$folder{updating.BACKUP} dropped='' anew=''
    rm -rf "$backup.tmp"
    restore
    if [ -e "$folder" ] && [ -n "$(ls -A "$folder")" ] && ! grep -qsx @ID@ "$folder/{updating.MARK}"; then
        [ -f "$folder/{updating.MARK}" ] || fail "$prefix {updating.OTHER_FILES}"
        [ "${{CUDAPLAN_UPDATE:-}}" = 1 ] || fail "$prefix {updating.OTHER_PLAN}"
        back_up
    fi
    mkdir -p "$folder"
    rm -f "$folder/{updating.MARK}"
    echo @ID@ >"$folder/{updating.MARK}"
}}

finish() {{
    rm -f "$folder/{updating.RECORD}"
    printf '%s\\n' @RECORD_LINES@ >"$folder/{updating.RECORD}"
    [ -d "$backup" ] || return 0
    if [ -n "$anew" ]; then
        kept=$folder{updating.PREVIOUS}
        [ ! -f "$kept/{updating.MARK}" ] || rm -rf "$kept"
        [ ! -e "$kept" ] || kept=$kept.$$
        mv "$backup" "$kept"
        echo "cudaplan: {updating.MADE_ANEW} $kept" >&2
    else
        mv "$backup" "$backup.tmp"
        rm -rf "$backup.tmp"
    fi
}}
"""
