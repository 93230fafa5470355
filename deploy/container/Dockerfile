# After `make package`:  docker build --tag berth --file deploy/container/Dockerfile target/package
# The base needs a C library as new as that of the host that built the package.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

ADD berth-*-linux.tar.gz /opt/
RUN ln -s /opt/berth-*/bin/berth /usr/local/bin/berth \
    && useradd --system --user-group --home-dir /var/lib/berth berth \
    && install -d -o berth -g berth -m 755 /var/lib/berth

USER berth
WORKDIR /var/lib/berth
EXPOSE 7400
ENTRYPOINT ["berth"]
CMD ["--help"]
