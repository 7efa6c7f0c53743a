#!/usr/bin/env bash
# The comparisons in docs/benchmarks.md. Give a section (main, large, small, real, disk, huge or hard),
# and then the options that every run of `compare` needs: --scratch, --peers, --adelie and --data.
#
# A peer starts at or above the tolerance that it needed in trials. Long rows run only the peer that
# was fastest on that data's path.
set -euo pipefail
section=$1
common=(--tolerance certified --seed 1 --check 3 --race "${@:2}")

# row WORKLOADS TASKS TOOLS RATIO_TO_STOP_AT TOLERANCES [OPTION...]
row() {
    # shellcheck disable=SC2086
    python -m benchmarks.compare "${common[@]}" --workloads $1 --tasks $2 --tools $3 \
        --stop-at "$4" --tols $5 "${@:6}"
}
tall="tall tall-enet tall-logistic"
wide="wide wide-enet wide-logistic"
sparse="sparse sparse-enet sparse-logistic"
genotypes="genotypes genotypes-enet genotypes-logistic"
tight="1e-13 1e-14 1e-15 1e-16"
loose="1e-9 1e-10 1e-11 1e-12 1e-13"
gap="1e-6 1e-7 1e-8 1e-9 1e-10"

case $section in
main)
    row "$tall" "one path" "dprox adelie:float32" 3.5 "1e-12 $tight"
    row "$tall" one "skglm:float64 sklearn:gram-float64" 3.5 "1e-5 $gap"
    row "tall tall-enet" cv "dprox adelie:float32" 3.1 "$tight"
    row "tall tall-enet" "path cv" sklearn:gram-float64 3.5 "$gap"
    row "$wide" "one path" "dprox adelie:float64" 3.5 "$tight"
    row "$wide" one "skglm:float64 celer:float64" 3.5 "1e-5 $gap"
    row "$sparse" "one path" "dprox adelie:float64" 3.5 "$loose"
    row "$sparse" one "skglm:float64 celer:float64" 3.5 "$gap"
    row "$genotypes" one "dprox adelie:float64" 3.5 "1e-10 1e-11 1e-12 $tight"
    row "genotypes genotypes-enet" path "dprox adelie:float64" 3.1 "1e-11 1e-12 $tight"
    row "sparse sparse-enet" cv "dprox adelie:float64" 3.1 "$loose"
    row "$wide" cv "dprox adelie:float64" 2.2 "1e-12 $tight"
    row tall-logistic path adelie:float64 3.5 "1e-14 1e-15 1e-16"
    row tall-logistic cv "dprox adelie:float32" 2.2 "$tight"
    row sparse-logistic cv "dprox adelie:float64" 2.2 "$loose"
    row genotypes cv dprox 1 0
    ;;
large)
    row polygenic path "dprox adelie:float64" 4 0 --tolerance default
    row "text-logistic corpus-logistic news-logistic" path "dprox adelie:float64" 4 0 --tolerance default
    row "text-logistic corpus-logistic news-logistic" path adelie:float64 4 "$loose"
    row "text-logistic corpus-logistic news-logistic" path "skglm:float64 liblinear" 3 "1e-5 $gap"
    ;;
small)
    row "$genotypes" cv "dprox adelie:float64" 2.2 "$tight" --scale 0.01
    row genotypes-logistic path "dprox adelie:float64" 3.1 "1e-12 $tight" --scale 0.01
    row "tall tall-logistic" "one path" "dprox adelie:float32" 3.1 "1e-12 $tight" --scale 0.01
    row "tall tall-logistic" "one path" "skglm:float64 sklearn:gram-float64" 3.1 "1e-5 $gap" --scale 0.01
    row "sparse sparse-logistic" "one path" "dprox adelie:float64" 3.1 "$loose" --scale 0.01
    row "sparse sparse-logistic" one "skglm:float64" 3.1 "$gap" --scale 0.01
    ;;
real)
    row "diabetes riboflavin" "one path cv" "dprox sklearn:*64 celer:float64" 10 "1e-5 $gap"
    ;;
disk)
    row "tall-store wide-store sparse-store sparse-logistic-store" "one path" "read dprox" 1 0
    row tall-store "one path" "dprox-cluster dprox-cli" 1 0
    row "wide-store sparse-store sparse-logistic-store" one dprox-cluster 1 0
    row "tall-store" cv "dprox dprox-cluster" 1 0
    row few "path cv" dprox 1 0
    ;;
huge)
    row huge-store "one path cv" "read dprox" 1 0 --huge
    ;;
hard)
    row "tall-eps tall-correlated sorted" "one path" "dprox sklearn:gram-float64" 3.1 "$gap" --scale 0.2
    row "tall-correlated sorted" one "skglm:float64" 3.1 "1e-5 $gap" --scale 0.2
    row "support wide-correlated" one "dprox adelie:float64" 3.1 "$tight" --scale 0.2
    row tall-zstd "one path" "read dprox" 1 0 --scale 0.3
    ;;
esac
