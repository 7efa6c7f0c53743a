# From the root of the repository: docker build -f cluster/kubernetes/Dockerfile -t IMAGE .
FROM python:3.12-slim
COPY pyproject.toml README.md /source/
COPY dprox /source/dprox
RUN pip install --no-cache-dir "/source[h5ad,pgen,s3]" && rm -r /source && useradd --create-home --uid 1000 dprox
USER 1000
WORKDIR /home/dprox
# A first fit compiles the common kernels into the image, so that new pods need not.
# The variable lets a pod find them under a read-only root, even without HOME.
ENV NUMBA_CACHE_DIR=/home/dprox/.cache
RUN dprox demo
