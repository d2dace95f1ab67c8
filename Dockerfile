FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local && strip /usr/local/bin/ochre

FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/ochre /usr/local/bin/ochre
RUN for name in server sentinel cli check-aof check-rdb; do ln -s ochre "/usr/local/bin/redis-$name"; done \
    && useradd --system --uid 999 --user-group --home-dir /data ochre \
    && install -d -o ochre -g ochre /data
USER ochre
WORKDIR /data
VOLUME /data
EXPOSE 6379
CMD ["ochre"]
