# Keeps the node running under Compose 2.24 or later. First make its user and its node file, as
# docs/validator.md says under "Run it as a service". Then, in an unpacked release archive:
#
#   docker build -t scrutineer:local -f share/scrutineer/examples/deploy/Dockerfile .
#   cd share/scrutineer/examples/deploy
#   echo "SCRUTINEER_USER=$(id -u scrutineer):$(id -g scrutineer)" >.env
#   echo "DOCKER_GROUP=$(stat -c %g /var/run/docker.sock)" >>.env
#   sudo docker compose up -d
#
# Secrets such as SCRUTINEER_WALLET_PASSWORD go in /etc/scrutineer/secrets.env.
# A follower needs no Docker socket, /tmp, `pid` or `deploy`.
services:
  scrutineer:
    image: scrutineer:local
    restart: unless-stopped
    init: true
    # The host's own user, so that commands run on the host can use what the node writes.
    user: ${SCRUTINEER_USER:?write .env as the top of compose.yaml says}
    group_add:
      - ${DOCKER_GROUP:?write .env as the top of compose.yaml says}
    environment:
      HOME: /var/lib/scrutineer
    env_file:
      - path: /etc/scrutineer/secrets.env
        required: false
    network_mode: host
    # Otherwise the driver hides other processes on a GPU.
    pid: host
    stop_grace_period: 90s
    ulimits:
      nofile: 65536
    volumes:
      - /etc/scrutineer:/etc/scrutineer:ro
      - /var/run/docker.sock:/var/run/docker.sock
      # The host's Docker mounts parts of these two into engines, so each must have the same path on both sides.
      # Add any other folder that the node file names in the same way, such as a model's or the mirror.
      - /var/lib/scrutineer:/var/lib/scrutineer
      - /tmp:/tmp
    # Remove this on a host with no GPU.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, utility]
