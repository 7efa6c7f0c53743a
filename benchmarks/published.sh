#!/usr/bin/env bash
# The comparisons in docs/benchmarks.md. Give a section (main, text, real or disk), and then
# the options that every run of `compare` needs: --scratch, --peers, --adelie and --data.
#
# A peer starts at or above the tolerance that it needed in trials. Long rows run only the peer that
# was fastest on that data's path.
set -euo pipefail
section=$1
common=(--tolerance certified --seed 3 --check 3 --race "${@:2}")

# row WORKLOADS TASKS TOOLS RATIO_TO_STOP_AT TOLERANCES [OPTION...]
row() {
    # shellcheck disable=SC2086
    python -m benchmarks.compare "${common[@]}" --workloads $1 --tasks $2 --tools $3 \
        --stop-at "$4" --tols $5 "${@:6}"
}
tall="tall tall-logistic"
wide="wide wide-logistic"
sparse="sparse sparse-logistic"
tight="1e-13 1e-14 1e-15 1e-16"
loose="1e-9 1e-10 1e-11 1e-12 1e-13"
gap="1e-6 1e-7 1e-8 1e-9 1e-10"

case $section in
main)
    row "$tall" "one path" "dprox adelie:float32" 4 "1e-12 $tight"
    row "$tall" one "skglm:float64 sklearn:gram-float64" 4 "1e-5 $gap"
    row tall cv "dprox adelie:float32" 4 "$tight"
    row tall "path cv" sklearn:gram-float64 4 "$gap"
    row "$wide" "one path" "dprox adelie:float64" 4 "$tight"
    row "$wide" one "skglm:float64 celer:float64" 4 "1e-5 $gap"
    row "$sparse" "one path" "dprox adelie:float64" 4 "$loose"
    row "$sparse" one "skglm:float64 celer:float64" 4 "$gap"
    row sparse cv "dprox adelie:float64" 3 "$loose"
    row wide cv "dprox adelie:float64" 3 "1e-12 $tight"
    ;;
text)
    row "text-logistic corpus-logistic" path "dprox adelie:float64" 4 0 --tolerance default
    row "text-logistic corpus-logistic" path adelie:float64 4 "$loose"
    row "text-logistic corpus-logistic" path "skglm:float64 liblinear" 3 "1e-5 $gap"
    ;;
real)
    row "diabetes riboflavin" "one path cv" "dprox sklearn:*64 celer:float64" 10 "1e-5 $gap"
    ;;
disk)
    row "tall-store wide-store sparse-store sparse-logistic-store" "one path" "read dprox" 1 0
    row tall-store "one path" "dprox-cluster dprox-cli" 1 0
    row "wide-store sparse-store" one dprox-cluster 1 0
    row tall-store cv "dprox dprox-cluster" 1 0
    ;;
esac
