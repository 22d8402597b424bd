<?php
define('DB_NAME', 'wordpress');
define('DB_USER', 'wordpress');
define('DB_PASSWORD', '');
define('DB_HOST', 'localhost:' . getenv('DB_SOCKET'));
$table_prefix = 'wp_';

define('WP_HOME', 'http://' . getenv('SITE_HOST'));
define('WP_SITEURL', WP_HOME);
define('WP_DEFAULT_THEME', 'twentytwentyone');

// Where the purge plugin sends its requests.
define('VHP_VARNISH_IP', getenv('SITE_HOST'));

// No call leaves this machine, and none comes unasked.
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);

defined('ABSPATH') || define('ABSPATH', __DIR__ . '/');
require_once ABSPATH . 'wp-settings.php';
