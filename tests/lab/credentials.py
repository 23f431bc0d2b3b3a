"""A home with the logins that the vendors' own programs would have left in it."""

import hashlib
import json
import os
import time

from harness import CLIENTS, CLOUDS, LAB
from mocks import bedrock, google, logins


def outside(home):
    """The variables of a user who has the vendors' programs, and no key in a variable."""
    trust = dict.fromkeys(
        ["NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"], LAB / "ca.pem"
    )
    (home / "tools").mkdir(exist_ok=True)
    for name in ["aws", "gcloud"]:
        (home / "tools" / name).unlink(missing_ok=True)
        (home / "tools" / name).symlink_to(CLOUDS / name)
    return trust | {
        "HOME": home,
        "PATH": f"{CLIENTS / '.bin'}:{home}/tools:{os.environ['PATH']}",
        "ANTHROPIC_API_KEY": None,
        "OPENAI_API_KEY": None,
        "CLOUDSDK_PYTHON": CLOUDS / "python3",
        "AWS_EC2_METADATA_DISABLED": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    path.chmod(0o600)


def log_in(home, program, first_lifetime=3600, lifetime=3600):
    """Returns the login's name at the mock."""
    login = logins.log_in(
        {"claude": "claude", "codex": "chatgpt"}.get(program, "google"), first_lifetime, lifetime
    )
    access, refresh, expiry = login["access"], login["refresh"], int(login["expiry"] * 1000)
    if program == "claude":
        tokens = {
            "accessToken": access,
            "refreshToken": refresh,
            "expiresAt": expiry,
            "subscriptionType": "max",
        }
        write(home / ".claude/.credentials.json", {"claudeAiOauth": tokens | {"scopes": ["user:inference"]}})
    elif program == "codex":
        tokens = {
            "id_token": access,
            "access_token": access,
            "refresh_token": refresh,
            "account_id": logins.ACCOUNT,
        }
        stored = {
            "auth_mode": "chatgpt",
            "tokens": tokens,
            "last_refresh": time.strftime("%FT%TZ", time.gmtime()),
        }
        write(home / ".codex/auth.json", stored)
    elif program == "gemini":
        write(
            home / ".gemini/oauth_creds.json",
            {"access_token": access, "refresh_token": refresh, "expiry_date": expiry},
        )
        write(home / ".gemini/settings.json", {"security": {"auth": {"selectedType": "oauth-personal"}}})
    else:
        user = {
            "type": "authorized_user",
            "client_id": "lab",
            "client_secret": "lab",
            "refresh_token": refresh,
        }
        write(home / ".config/gcloud/application_default_credentials.json", user)
        write(home / ".config/gcloud/active_config", "default")
        write(home / ".config/gcloud/configurations/config_default", f"[core]\nproject = {google.PROJECT}\n")
    return login["name"]


def log_in_to_aws(home, lifetime=3600):
    """The default profile is SSO's. Two more have a long-lived key and a credential_process."""
    session = "sso_start_url = https://lab.awsapps.com/start\nsso_region = us-east-1\n"
    role = f"sso_session = lab\nsso_account_id = 1\nsso_role_name = Seconds{lifetime}\nregion = us-east-1\n"
    others = f"[profile static]\nregion = eu-west-1\n[profile process]\nregion = us-east-1\ncredential_process = cat {home}/made\n"
    write(home / ".aws/config", f"[sso-session lab]\n{session}[default]\n{role}{others}")
    cached = {"accessToken": bedrock.SSO_TOKEN, "expiresAt": "2099-01-01T00:00:00Z"}
    write(home / f".aws/sso/cache/{hashlib.sha1(b'lab').hexdigest()}.json", cached)
    secret = bedrock.credentials("AKIALAB")["SecretAccessKey"]
    write(
        home / ".aws/credentials",
        f"[static]\naws_access_key_id = AKIALAB\naws_secret_access_key = {secret}\n",
    )
    write(home / "made", {"Version": 1} | bedrock.credentials(f"ASIA{int(time.time()) + 3600}"))
