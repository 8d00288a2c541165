UPDATE orders SET reminders = reminders + 1 WHERE id = ?
