#!/usr/bin/env bash
# The comparisons in docs/benchmarks.md. Give a section (main, text, real or disk), and then
# the options that every run of `compare` needs: --scratch, --peers, --adelie and --data.
#
# A peer starts at or above the tolerance that it needed in trials. Long rows run only the peer that
# was fastest on that data's path.
set -euo pipefail
section=$1
common=(--tolerance certified --seed 3 --check 3 --race --limit 600 "${@:2}")

# row WORKLOADS TASKS TOOLS TOLERANCES [OPTION...]
row() {
    # shellcheck disable=SC2086
    python -m benchmarks.compare "${common[@]}" --workloads $1 --tasks $2 --tools $3 \
        --tols $4 "${@:5}"
}
tall="tall tall-logistic"
wide="wide wide-logistic"
sparse="sparse sparse-logistic"
tight="1e-13 1e-14 1e-15 1e-16"
loose="1e-9 1e-10 1e-11 1e-12 1e-13"
gap="1e-6 1e-7 1e-8 1e-9 1e-10"
# For rows where adelie exceeds the limit even on an easier task with the same data.
over_ten_minutes=(--stop-at 5)

case $section in
main)
    row "$tall" "one path" "dprox adelie:float32" "1e-12 $tight"
    row tall-logistic path adelie:float64 "1e-12 $tight"  # float32 stalls above the gap
    row "$tall" one "skglm:float64 sklearn:gram-float64" "1e-5 $gap"
    row tall cv "dprox adelie:float32" "$tight"
    row tall "path cv" sklearn:gram-float64 "$gap"
    row "$wide" one "dprox skglm:float64 celer:float64" "1e-5 $gap"
    row "$wide" one adelie:float64 "$tight"
    row wide path "dprox adelie:float64" "$tight"
    row wide-logistic path "dprox adelie:float64" "$tight" "${over_ten_minutes[@]}"
    row "$sparse" "one path" "dprox adelie:float64" "$loose"
    row "$sparse" one "skglm:float64 celer:float64" "$gap"
    row sparse cv "dprox adelie:float64" "$loose"
    row wide cv "dprox adelie:float64" "1e-12 $tight" "${over_ten_minutes[@]}"
    ;;
text)
    row "text-logistic corpus-logistic" path "dprox adelie:float64" 0 --tolerance default
    row "text-logistic corpus-logistic" path adelie:float64 "1e-12 $tight"
    row "text-logistic corpus-logistic" path "skglm:float64 liblinear" "1e-5 $gap"
    ;;
real)
    row "diabetes riboflavin" "one path cv" "dprox sklearn:*64 celer:float64" "1e-5 $gap"
    ;;
disk)
    row "tall-store wide-store sparse-store sparse-logistic-store" "one path" "read dprox" 0
    row tall-store "one path" "dprox-cluster dprox-cli" 0
    row "wide-store sparse-store" one dprox-cluster 0
    row tall-store cv "dprox dprox-cluster" 0
    ;;
esac
