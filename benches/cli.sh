#!/usr/bin/env bash
# Times each nopedb command with awk beside `dedup` and `check`, and prints a Markdown table for each input size.
#
#   benches/cli.sh [LINES...]        default: 10000 20000000
#
# NOPEDB    the binary to time (default: a release build, made first)
# RUNS      runs of each long command; the median time and the highest peak are shown (default 3)
# ONLY      a regular expression; only rows whose names match are timed
# DISTINCT  percent of dedup's input lines that are distinct (default 75)
# TMPDIR    where the data goes: about 450 bytes a line
#
# Needs bash 5, GNU time and hyperfine. Rows for gawk, mawk, gzip, zstd and xz are left out where those are missing.
set -euo pipefail
export LC_ALL=C

for tool in /usr/bin/time hyperfine; do
    command -v "$tool" >/dev/null || { echo "cli.sh: $tool is not installed" >&2; exit 2; }
done
if [[ -z ${NOPEDB:-} ]]; then
    root=$(dirname "$0")/..
    cargo build --quiet --release --bin nopedb --manifest-path "$root/Cargo.toml"
    NOPEDB=${CARGO_TARGET_DIR:-$root/target}/release/nopedb
fi
(($#)) || set -- 10000 20000000

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/bin"
ln -s "$(realpath "$NOPEDB")" "$scratch/bin/nopedb"
PATH=$scratch/bin:$PATH

# Key n is a scrambled number, so that keys come in no order and absent ones lie between stored ones.
# The products stay below 2^53, which keeps awk's arithmetic exact.
generate() {
    awk -v lines="$1" -v distinct="${DISTINCT:-75}" '
        function digits(n) { return sprintf("%010.0f", (n * 48271 % 2147483647) * 69621 % 2147483647) }
        function hex(text) { gsub(/./, "3&", text); return text }
        BEGIN {
            srand(1)
            print "id,name" > "rows.csv"
            for (n = 1; n <= lines; n++) {
                key = digits(n)
                print "user:" key > "keys.txt"
                print "user:" digits(lines + n) > "absent.txt"
                print "user:" key ",n" n > "rows.csv"
                print "{\"id\":\"user:" key "\",\"name\":\"n" n "\"}" > "rows.jsonl"
                print "0x757365723A" hex(key) " ==> 0x6E" hex(n "") > "rows.ldb"
                # A repeat is of any earlier line, near or far.
                print "user:" digits(!seen || rand() * 100 < distinct ? ++seen : 1 + int(rand() * seen)) > "repeats.txt"
            }
            print "Keys in range: " lines > "rows.ldb"
        }'
}

as_array() { awk '{ print (NR == 1 ? "[" : ",") $0 } END { print "]" }' "$1"; }

wanted() { [[ $1 =~ ${ONLY:-.} ]]; }

# Runs a command line once, and sets `seconds` and `kib`.
once() {
    local started=$EPOCHREALTIME
    /usr/bin/time -o peak -f %M bash -c "exec $1" >stdout 2>stderr || { cat stderr >&2; exit 1; }
    seconds=$(awk "BEGIN { print $EPOCHREALTIME - $started }")
    kib=$(tail -1 peak)
}

row() { awk -v name="$1" "BEGIN { printf \"| %s | %.1f | %.1f |\n\", name, $2 * 1000, $3 / 1024 }"; }

# long NAME COMMAND [SETUP]: each run starts without the folder `new`, and its output goes to a file.
long() {
    wanted "$1" || return 0
    local times=() peak=0 run
    for ((run = 0; run < ${RUNS:-3}; run++)); do
        rm -rf new stdout
        eval "${3:-}"
        sync --file-system .
        once "$2"
        times+=("$seconds")
        peak=$((kib > peak ? kib : peak))
    done
    row "$1" "$(printf '%s\n' "${times[@]}" | sort -g | sed -n "$((run / 2 + 1))p")" "$peak"
}

# short NAME COMMAND: the median of 20 whole processes.
short() {
    wanted "$1" || return 0
    once "$2"
    hyperfine --shell=none --warmup 3 --runs 20 --export-csv times.csv "$2" &>stderr || { cat stderr >&2; exit 1; }
    row "$1" "$(awk -F, 'NR == 2 { print $4 }' times.csv)" "$kib"
}

for lines; do
    mkdir "$scratch/data"
    cd "$scratch/data"
    generate "$lines"
    nopedb load db rows.csv --key id --value name 2>stderr || { cat stderr >&2; exit 1; }
    key=$(tail -1 keys.txt)
    printf '\n%s lines\n\n| command | ms | peak MiB |\n|---|--:|--:|\n' "$lines"

    long "load lines" "nopedb load new keys.txt"
    long "load csv" "nopedb load new rows.csv --key id --value name"
    long "load jsonl" "nopedb load new rows.jsonl --key id --value name"
    long "load ldb" "nopedb load new --format ldb <rows.ldb"
    long "load json array" "nopedb load new rows.json --key id --value name" \
        "[[ -f rows.json ]] || as_array rows.jsonl >rows.json"
    for packer in gzip zstd xz; do
        if command -v $packer >/dev/null; then
            long "load lines, $packer" "nopedb load new keys.$packer" \
                "[[ -f keys.$packer ]] || $packer -1 <keys.txt >keys.$packer"
        fi
    done
    long "load lines --replace" "nopedb load new keys.txt --replace" "nopedb checkpoint db new"

    rm -f stdout
    long "dedup" "nopedb dedup new repeats.txt"
    [[ ! -f stdout ]] || mv stdout dedup.txt
    for awk in gawk mawk; do
        if command -v $awk >/dev/null && wanted "$awk !seen"; then
            long "$awk !seen" "$awk '!seen[\$0]++' repeats.txt"
            [[ ! -f dedup.txt ]] || cmp dedup.txt stdout
        fi
    done
    long "dedup, all seen before" "nopedb dedup new keys.txt" "nopedb checkpoint db new"

    long "check, all stored" "nopedb check db keys.txt"
    if command -v gawk >/dev/null; then
        long "gawk, all stored, with reading them" "gawk 'NR == FNR { stored[\$0]; next } \$0 in stored' keys.txt keys.txt"
    fi
    long "check, none stored" "nopedb check db absent.txt"
    long "check --mark" "nopedb check db repeats.txt --mark"
    long "count" "nopedb count db"
    long "scan" "nopedb scan db"
    long "scan --json" "nopedb scan db --json"
    long "dump jsonl" "nopedb dump db"
    long "dump ldb" "nopedb dump db --format ldb"
    long "load dump" "nopedb load new dump.jsonl" "[[ -f dump.jsonl ]] || nopedb dump db >dump.jsonl"
    long "verify" "nopedb verify db"
    long "repair" "nopedb repair db new"
    long "checkpoint" "nopedb checkpoint db new"
    long "compact" "nopedb compact new" "nopedb checkpoint db new && nopedb put new $key again"
    long "delete --keys, a tenth" "nopedb delete new --keys tenth.txt" \
        "nopedb checkpoint db new && head -n $((lines / 10)) keys.txt >tenth.txt"
    long "delete --prefix" "nopedb delete new --prefix user:1" "nopedb checkpoint db new"
    long "drop" "nopedb drop new other" "nopedb load new keys.txt --keyspace other 2>stderr"

    short "get" "nopedb get db $key"
    short "explain" "nopedb explain db $(tail -1 absent.txt)"
    short "stats" "nopedb stats db"
    short "size" "nopedb size --keys $lines --rate 0.01"
    short "put" "nopedb put db $key value"
    short "delete" "nopedb delete db $key"

    cd "$scratch"
    rm -rf data
done
