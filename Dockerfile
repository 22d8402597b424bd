# An image of stampede-gateway. Give it settings as flags, as STAMPEDE_* variables, or in a mounted file:
#   docker build --tag stampede-gateway .
#   docker run --publish 8080:8080 stampede-gateway --upstream http://app:3000

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --features gateway --bin stampede-gateway

FROM debian:bookworm-slim
# The authorities for an https app or a rediss:// server.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/stampede-gateway /usr/local/bin/
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# A variable outranks the file: to listen elsewhere, set this one or pass --listen.
ENV STAMPEDE_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["stampede-gateway"]
